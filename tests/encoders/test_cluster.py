"""A real local Ray with two workers. It runs in a process of its own, which it ends with."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import json, os, signal, sys, tempfile
from pathlib import Path
from unittest import mock
import numpy as np, psutil, torch, trimesh
import rootshift

photos, scratch = sys.argv[1], Path(sys.argv[2])
driver = os.getpid()

class Fragile(torch.nn.Module):
    def forward(self, images):
        if os.getpid() != driver and images.shape[0] > 2:
            (scratch / f"{os.getpid()}.worker").touch()
            if not (scratch / "killed").exists():
                (scratch / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
        return torch.nn.functional.adaptive_avg_pool2d(images, 3)

def features(**options):
    os.environ["ROOTSHIFT_CACHE"] = tempfile.mkdtemp(dir=scratch)
    return rootshift.features(photos, backbone=Fragile(), **options).values

same = np.array_equal(features(ray="local"), features())
trimesh.creation.box().export(scratch / "box.stl")
rootshift.render(scratch / "box.stl", scratch / "views", size=32, ray="local")
nn = torch.nn
network = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 3))
mine = rootshift.Classifier(network, size=16, mean=0.5, std=0.25, classes=["blue", "green", "red"])
teacher = rootshift.adapt(photos, photos, backbone=rootshift.Backbone(Fragile(), size=16)).model
options = {"classifier": mine, "teacher": teacher, "learning_rate": 0.05, "steps": 60, "workers": 2}
local = rootshift.predict(teacher, photos)
with mock.patch("rootshift.engine.extraction._not_cached", side_effect=AssertionError):
    same &= rootshift.predict(teacher, photos, ray="local") == local
repaired = rootshift.repair(None, photos, ray="local", **options)
learned = rootshift.evaluate(repaired.classifier, photos).accuracy
family = psutil.Process().children(recursive=True) + [psutil.Process()]
sockets = [c for c in psutil.net_connections("inet") if c.pid in {p.pid for p in family}]
hosts = {end.ip.removeprefix("::ffff:") for c in sockets for end in (c.laddr, c.raddr) if end}
servers = [p for p in family[:-1] if any("dashboard.py" in part for part in p.cmdline())]
print(json.dumps(dict(same=same, hosts=sorted(hosts), servers=len(servers), learned=learned)))
"""


@pytest.fixture(scope="module")
def outcome(source, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("ray")
    command = [sys.executable, "-c", SCRIPT, source, scratch]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), Path(scratch)


def test_ray_gives_the_same_features_though_a_worker_is_killed(outcome):
    found, scratch = outcome
    assert found["same"]
    assert (scratch / "killed").exists()
    assert len(list(scratch.glob("*.worker"))) >= 2
    assert len(list(scratch.glob("views/box.stl/*.png"))) == 12


def test_two_ray_workers_repair_a_network(outcome):
    assert outcome[0]["learned"] > 0.9


def test_a_local_ray_keeps_to_this_machine(outcome):
    assert outcome[0]["hosts"] == ["127.0.0.1"]
    assert outcome[0]["servers"] == 0
