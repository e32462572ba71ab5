"""Both pages in Chromium."""

import shutil

import pytest
from playwright.sync_api import expect

import rootshift
from tests.support import read_csv, run

MARKUP = "<img src=x onerror=fail()>"


@pytest.fixture(scope="module")
def odd_source(source, tmp_path_factory):
    folder = shutil.copytree(source, tmp_path_factory.mktemp("odd") / "source")
    (folder / "red").rename(folder / MARKUP)
    return folder


@pytest.fixture
def odd_model(odd_source, target, tiny, tmp_path):
    assert run("adapt", odd_source, target, "--out", tmp_path / "model", *tiny).code == 0
    return tmp_path / "model"


def fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 740})
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_labelling_by_keyboard(page, labelling, odd_model):
    def press(*keys):
        shown = page.locator("#name").inner_text()
        for key in keys:
            page.keyboard.press(key)
        expect(page.locator("#name")).not_to_have_text(shown)

    with labelling(odd_model) as client:
        page.goto(str(client.base_url))
        expect(page.locator("#likely img")).to_have_count(9)
        expect(page.locator("#picture")).to_have_js_property("naturalWidth", 720)
        expect(page.locator("#found button").first).to_have_text(MARKUP)
        second_choice = page.locator("#likely span").nth(1).inner_text()
        for keys in ("2", "1", "u", ("/", *"BLU", "Enter"), "x", "s"):
            press(*keys)
        for key in ("n", *"greem", "Enter"):
            page.keyboard.press(key)
        expect(page.locator("#notice")).to_contain_text("Did you mean green?")
        page.wait_for_load_state("networkidle")
        press("Enter")
        expect(page.locator("#finding")).to_contain_text("Too few random items")
        labels = [row["label"] for row in read_csv(odd_model / "labels.csv")]
        assert labels == [second_choice, "blue", "none of these", "", "new: greem"]
        assert fits_a_phone(page)
        page.locator("#finish").press("Enter")
        expect(page.locator("#title")).to_contain_text("Saved", timeout=60_000)
    assert rootshift.load_model(odd_model).classes[-1] == "greem"


def test_where_the_classes_are_digits_a_key_means_its_digit(
    page, labelling, source, target, tiny, tmp_path
):
    for name, digit in (("red", "0"), ("green", "1"), ("blue", "7")):
        shutil.copytree(source / name, tmp_path / "digits" / digit)
    assert run("adapt", tmp_path / "digits", target, "--out", tmp_path / "m", *tiny).code == 0
    with labelling(tmp_path / "m") as client:
        page.goto(str(client.base_url))
        for count, key in enumerate("701"):
            expect(page.locator("#count")).to_contain_text(f"{count} labelled")
            page.keyboard.press(key)
        expect(page.locator("#count")).to_contain_text("3 labelled")
    assert [row["label"] for row in read_csv(tmp_path / "m" / "labels.csv")] == [*"701"]


def test_dropping_a_photo_and_searching_on(page, serving, odd_model, odd_source, target, tmp_path):
    rootshift.index(odd_source, tmp_path / "index", model=odd_model)
    drop = """(bytes) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], "<b>.png"));
        document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
    }"""
    with serving(tmp_path / "index", token=(token := "0123456789abcdef")) as client:
        page.goto(str(client.base_url))
        page.evaluate(drop, [*(target / "red" / "00.png").read_bytes()])
        expect(page.locator("#token")).to_be_focused()
        page.keyboard.type(f"{token}\n")
        expect(page.locator("#prediction")).to_contain_text(MARKUP)
        expect(page.locator("#name")).to_have_text("<b>.png")
        expect(page.locator("#matches img[src]")).to_have_count(12)
        path = page.locator("#matches button").nth(3).locator("span").first.inner_text()
        page.locator("#matches button").nth(3).press("Enter")
        expect(page.locator("#name")).to_have_text(path)
        expect(page.locator("#matches button").first).to_be_focused()
        assert fits_a_phone(page)
        page.set_input_files("#file", odd_model / "report.html")
        expect(page.locator("#notice")).to_contain_text("report.html")
