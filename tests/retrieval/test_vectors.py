import numpy as np
import pytest
from scipy.spatial.distance import cdist

from rootshift.errors import RootshiftError
from rootshift.retrieval import neighbours, vectors
from rootshift.retrieval.vectors import VectorStore

WIDTH = 64
LIMIT = 200
both_kinds = pytest.mark.parametrize("count", [150, 600], ids=["exact", "graph"])


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(vectors, "EXACT_LIMIT", LIMIT)
    monkeypatch.setattr(neighbours, "ROWS_AT_ONCE", 64)
    monkeypatch.setattr(neighbours, "QUERIES_AT_ONCE", 3)


def points(count, seed=0):
    return np.random.default_rng(seed).standard_normal((count, WIDTH), dtype=np.float32)


def filled(items):
    store = VectorStore.create(WIDTH)
    store.add(np.arange(len(items)), items)
    return store


def assert_finds_nearest(store, keys, items, k=7):
    queries = points(5, seed=99)
    distances = cdist(queries, items)
    found_keys, found_distances = store.search(queries, k)
    order = np.lexsort((np.broadcast_to(keys, distances.shape), distances))[:, :k]
    np.testing.assert_array_equal(found_keys, np.asarray(keys)[order])
    np.testing.assert_allclose(found_distances, np.take_along_axis(distances, order, 1))


@both_kinds
def test_search_equals_a_full_sort(count):
    store = filled(points(count))
    assert store.is_exact == (count <= LIMIT)
    assert_finds_nearest(store, np.arange(count), points(count))
    assert_finds_nearest(store, np.arange(count), points(count), k=count + 50)


@pytest.mark.parametrize("seed", range(3))
def test_any_run_of_edits_and_reopenings_matches_a_dictionary(seed, tmp_path):
    rng, pool = np.random.default_rng(seed), points(900, seed)
    store, expected, kinds = VectorStore.create(WIDTH), {}, []
    for step, change in enumerate([90, 90, 150, -120, 100, -260, 300, -20]):
        if change > 0:
            keys = rng.choice(np.setdiff1d(np.arange(-300, 300), list(expected)), change, False)
            items = pool[rng.integers(len(pool), size=change)]
            store.add(keys, items)
            expected |= zip(keys, items, strict=True)
        else:
            keys = rng.choice(list(expected), -change, replace=False)
            store.remove(keys)
            expected = {key: item for key, item in expected.items() if key not in keys}
        (folder := tmp_path / str(step)).mkdir()
        store.save(folder)
        for version in (store, VectorStore.open(folder)):
            assert len(version) == len(expected)
            assert_finds_nearest(version, list(expected), list(expected.values()))
        store = VectorStore.open(folder, writable=True)
        kinds.append(store.is_exact)
    assert kinds == [True, True, False, False, False, True, False, False]


@both_kinds
def test_near_copies_far_from_the_origin_are_told_apart(count):
    items = 100 + points(count) / 1000
    keys, distances = filled(items).search(items[:20], 1)
    assert keys.ravel().tolist() == list(range(20))
    assert not distances.any()


def test_copies_are_stored_once_and_leave_one_by_one():
    store = filled(points(3)[np.arange(900) % 3])
    assert store.is_exact
    store.remove([0, 6])
    assert store.search(points(3)[:1], 3)[0].tolist() == [[3, 9, 12]]


@pytest.mark.parametrize(
    ("candidates", "hub"), [((1, 32, 256), False), ((256,), True)], ids=["narrow", "hub"]
)
def test_recall_holds_where_the_first_setting_fails(candidates, hub, monkeypatch, tmp_path):
    monkeypatch.setattr(neighbours, "CANDIDATES_ON_SEARCH", candidates)
    items, queries = points(1500), points(50, seed=1)
    if hub:  # nearer to every item than any other is, so that it takes all the links
        items[0] = 0
    store = filled(items[:10])
    store.add(np.arange(10, 1500), items[10:])
    store.save(tmp_path)

    found, _ = VectorStore.open(tmp_path).search(queries, 10)

    truth = cdist(queries, items).argsort()[:, :10]
    assert np.mean([np.isin(*pair) for pair in zip(truth, found, strict=True)]) >= 0.95


def test_recall_holds_after_half_is_replaced_again_and_again(monkeypatch):
    # A sparse graph, searched no wider than it must be, shows stale links at this small size.
    monkeypatch.setattr(neighbours, "LINKS_PER_NODE", 4)
    monkeypatch.setattr(neighbours, "CANDIDATES_ON_SEARCH", (32, 48, 64, 96, 128, 192, 256, 512))
    used = np.arange(WIDTH) < 16
    random, items, queries = np.random.default_rng(0), used * points(2000), used * points(100, 9)
    keys, store = np.arange(2000), filled(items)
    for turn in range(1, 4):
        leaving = random.permutation(2000)[:1000]
        store.remove(keys[leaving])
        keys[leaving], items[leaving] = np.arange(1000) + 2000 * turn, used * points(1000, turn)
        store.add(keys[leaving], items[leaving])
    truth, found = keys[cdist(queries, items).argsort()[:, :10]], store.search(queries, 10)[0]
    assert not store.is_exact
    assert np.mean([np.isin(*pair) for pair in zip(truth, found, strict=True)]) >= 0.98


def test_vectors_out_of_the_graphs_reach_are_still_returned(monkeypatch):
    monkeypatch.setattr(neighbours, "LINKS_PER_NODE", 2)
    monkeypatch.setattr(neighbours, "WANTED_RECALL", 0)
    assert_finds_nearest(filled(points(600)), np.arange(600), points(600), k=600)


@both_kinds
def test_an_emptied_store_saves_and_finds_nothing(count, tmp_path):
    store = filled(points(count))
    store.remove(np.arange(count))
    store.save(tmp_path)
    assert VectorStore.open(tmp_path).search(points(2), 5)[0].shape == (2, 0)


@both_kinds
@pytest.mark.parametrize("writable", [False, True])
def test_damage_to_any_file_is_an_error(count, writable, tmp_path):
    filled(points(count)).save(tmp_path)
    for path in list(tmp_path.iterdir()):
        whole = path.read_bytes()
        flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at:][1:] for at in (2, -900, -1)]
        for damaged in [b"", whole[:-1], whole + b"\0", *flipped, None]:
            path.unlink() if damaged is None else path.write_bytes(damaged)
            with pytest.raises(RootshiftError, match="damaged"):
                VectorStore.open(tmp_path, writable=writable)
        path.write_bytes(whole)


def test_only_a_writable_store_reads_every_vector(tmp_path):
    filled(points(600)).save(tmp_path)
    with (tmp_path / neighbours.GRAPH_FILE).open("r+b") as file:
        file.seek(1000)
        file.write(np.float32("nan").tobytes())
    store = VectorStore.open(tmp_path)
    with pytest.raises(RootshiftError, match="damaged"):
        store.search(points(1), 600)
    with pytest.raises(RootshiftError, match="damaged"):
        VectorStore.open(tmp_path, writable=True)
    with pytest.raises(RootshiftError, match="read-only"):
        store.remove([0])


@both_kinds
def test_a_failed_write_is_an_os_error(count, tmp_path):
    with pytest.raises(OSError, match="No such file"):
        filled(points(count)).save(tmp_path / "missing")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda store: store.add([9], points(1) * np.nan), "NaN"),
        (lambda store: store.add([9], [[1.0]]), "1 wide"),
        (lambda store: store.add([9, 0], points(2)), "key 0 is already"),
        (lambda store: store.add([9, 9], points(2)), "twice"),
        (lambda store: store.add([9], points(2)), "2 vectors but 1 keys"),
        (lambda store: store.add([9.5], points(1)), "integers"),
        (lambda store: store.remove([0, 9]), "key 9 is not"),
        (lambda store: store.search(points(1) * np.nan, 1), "NaN"),
        (lambda store: store.search(points(1), 0), "at least 1"),
    ],
)
def test_bad_input_changes_nothing(call, message):
    store = filled(points(3))
    with pytest.raises(RootshiftError, match=message):
        call(store)
    assert_finds_nearest(store, np.arange(3), points(3))
