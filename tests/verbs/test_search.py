import json
import shutil
import zlib

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.preprocessing import normalize

import rootshift
from tests.support import run, tiny_backbone, tiny_network


def paths(outcome):
    return [[match["path"] for match in result["matches"]] for result in outcome.json["results"]]


def test_a_plain_index_ranks_as_a_loop_over_the_features_does(source, target, tmp_path):
    rootshift.index(source, tmp_path, backbone=tiny_backbone())
    found = rootshift.search(rootshift.open_index(tmp_path, module=tiny_network()), target, k=100)
    queries, gallery = (rootshift.features(f, backbone=tiny_backbone()) for f in (target, source))
    distances = cdist(normalize(queries.values), normalize(gallery.values))
    names = [item.name for item in rootshift.open_collection(source).items]
    for result, expected in zip(found.results, distances, strict=True):
        assert sorted(match.path for match in result.matches) == names
        actual = [match.distance for match in result.matches]
        np.testing.assert_allclose(actual, np.sort(expected), atol=1e-5)
        assert result.matches[0].path == names[expected.argmin()]


def test_an_index_carries_its_model_and_shows_its_matches(model, source, target, tmp_path):
    copied = shutil.copytree(model, tmp_path / "model")
    assert run("index", source, "--out", tmp_path / "index", "--model", copied).code == 0
    shutil.rmtree(copied)
    moved = (tmp_path / "index").rename(tmp_path / "moved")
    queries = target / "red" / "00.png", target / "blue"
    found = run("search", moved, *queries, "-k", 3, "--html", tmp_path / "a.html", "--json").json
    assert [r["query"] for r in found["results"][:2]] == [str(queries[0]), f"{queries[1]}/00.png"]
    assert [match["label"] for match in found["results"][0]["matches"]] == ["red"] * 3
    assert (tmp_path / "a.html").read_text().count("<img") == 13 * 4


def test_items_are_added_and_removed(source, target, tiny, tmp_path):
    out, new = ("--out", tmp_path, "--json"), target / "red" / "03.png"
    assert run("index", source, *out, *tiny).json["count"] == 42
    for _ in range(2):
        assert run("index", target, *out, "--add").json["count"] == 78
    (found,) = run("search", tmp_path, new, "-k", 1, "--json").json["results"]
    assert found["matches"] == [{"path": "red/03.png", "label": "red", "distance": 0}]

    run("index", *out, "--remove", "red/03.png").assert_refused("names 2 items")
    run("index", *out, "--remove", "red/99.png").assert_refused("not in the index")
    assert run("index", *out, "--remove", new, "--remove", "red/13.png").json["count"] == 76
    (left,) = paths(run("search", tmp_path, new, "-k", 99, "--json"))
    assert (len(left), left.count("red/03.png"), left.count("red/13.png")) == (76, 1, 0)
    run("index", source, *out, "--add", *tiny).assert_refused("neither to change")


def test_gallery_labels_play_no_part_in_the_ranking(model, source, target, tmp_path):
    gallery = rootshift.open_collection(source)
    rankings = []
    for name, items in (("labelled", gallery), ("bare", gallery.without_labels())):
        rootshift.index(items, tmp_path / name, model=model)
        rankings.append(paths(run("search", tmp_path / name, target, "--json")))
    assert rankings[0] == rankings[1]


def test_evaluate_scores_the_ranking_that_search_gives(model, source, target, tmp_path):
    rootshift.index(source, tmp_path / "index", model=model)
    precisions = []
    for result in rootshift.search(tmp_path / "index", target, k=42).results:
        ranks = [n for n, m in enumerate(result.matches, 1) if result.query.startswith(m.label)]
        precisions.append(np.mean([hits / rank for hits, rank in enumerate(ranks, 1)]))
    options = "--gallery", source, "--html", tmp_path / "a.html", "--json"
    assert run("evaluate", model, target, *options).json["map"] == pytest.approx(
        np.mean(precisions)
    )
    assert "Precision and recall" in (tmp_path / "a.html").read_text()


def test_an_index_moves_with_its_gallery_and_names_no_absolute_path(model, source, tmp_path):
    gallery = shutil.copytree(source, tmp_path / "old" / "photos")
    rootshift.index(gallery, tmp_path / "old" / "index", model=model)
    moved = (tmp_path / "old").rename(tmp_path / "new")
    assert tmp_path.name not in (moved / "index" / "items.jsonl").read_text()
    rootshift.search(moved / "index", source / "red" / "00.png", k=2, html=tmp_path / "a.html")
    assert (tmp_path / "a.html").read_text().count("<img") == 3
    assert rootshift.index(moved / "photos", moved / "index", add=True).count == 42


def test_an_index_of_format_1_finds_its_files_and_is_made_relative(model, source, tmp_path):
    rootshift.index(source, tmp_path, model=model)
    entries = [json.loads(line) for line in (tmp_path / "items.jsonl").read_text().splitlines()]
    old = "".join(json.dumps([p, label, str(source / p), up]) + "\n" for p, label, _, up in entries)
    (tmp_path / "items.jsonl").write_text(old)
    description = {"format": 1, "count": 42, "items_crc32": zlib.crc32(old.encode())}
    (tmp_path / "index.json").write_text(json.dumps(description))
    assert rootshift.index(None, tmp_path, remove=[str(source / "red" / "00.png")]).count == 41
    assert str(source) not in (tmp_path / "items.jsonl").read_text()
