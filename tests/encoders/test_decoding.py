import shutil
import subprocess
import sys
from unittest import mock

import numpy as np

import rootshift
from rootshift.data.preprocessing import Preprocessing
from rootshift.engine import batch_runner, decoding
from rootshift.engine.decoding import decode_batch
from rootshift.engine.threads import map_on_threads
from tests.support import tiny_backbone

UNGUARDED_SCRIPT = """
import sys, rootshift
from rootshift.data.preprocessing import Preprocessing
from rootshift.engine.decoding import decode_batch
batch = decode_batch(rootshift.open_collection(sys.argv[1]).items, Preprocessing(16), processes=4)
print(batch.stacks[0][1].sum(), batch.failures, "torch" in sys.modules)
"""


def test_workers_give_the_same_pixels_and_do_not_rerun_the_callers_script(source, tmp_path):
    folder = shutil.copytree(source / "red", tmp_path / "red")
    sorted(folder.iterdir())[3].write_bytes(b"")
    items = rootshift.open_collection(folder).items
    pixels = np.stack([item.views(Preprocessing(16)) for item in items[:3] + items[4:]])
    assert np.array_equal(decode_batch(items, Preprocessing(16)).stacks[0][1], pixels)
    (script := tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    printed = subprocess.run([sys.executable, script, folder], capture_output=True, text=True)
    assert (printed.stdout, printed.stderr) == (f"{pixels.sum()} {{3: 'empty file'}} False\n", "")


def test_full_batches_go_to_workers_from_several_threads(source, monkeypatch):
    monkeypatch.setattr(batch_runner, "_MOST_IN_A_BATCH", 8)
    items, engine = rootshift.open_collection(source).items, rootshift.Engine("cpu")
    runner = engine.runner(engine.encoder(tiny_backbone()))
    batches = [items[start : start + 8] for start in range(0, len(items), 8)]
    expected = np.concatenate([*map(runner, batches)])
    runner._decoders = 4  # As on an accelerator.
    with mock.patch.object(decoding, "_workers", wraps=decoding._workers) as asked:
        found = np.concatenate([*map_on_threads(runner, batches)])
    assert asked.call_count == len(items) // 8
    np.testing.assert_allclose(found, expected, atol=1e-5)
