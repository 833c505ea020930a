"""report.html in a real browser."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

from pytest_dynworkflow.model.calls import Reply
from pytest_dynworkflow.model.run import Section
from tests.reports.samples import Sample, git_init, injection, many_items, troubled_review

pytestmark = pytest.mark.external


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, sample, view="", *, width=1200, scheme="light"):
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", media)
        self.driver.get("about:blank")
        self.driver.get(f"{(sample.folder.path / 'report.html').as_uri()}#{view}")

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(node => node.innerText)"
        return self.driver.execute_script(script, selector)

    def wait(self, selector):
        return WebDriverWait(self.driver, 20, 0.02).until(lambda _: self.texts(selector))

    def click(self, selector):
        self.driver.find_element("css selector", selector).click()

    def press(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()

    def value(self, expression):
        return self.driver.execute_script(f"return {expression}")


@pytest.fixture(scope="module")
def browser():
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert binary and driver, "these tests need chromium and chromedriver on PATH"
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    for argument in (
        "--headless=new",
        "--disable-dev-shm-usage",
        "--disable-background-networking",
    ):
        options.add_argument(argument)
    if os.geteuid() == 0:  # Chromium does not start as root otherwise.
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


@pytest.fixture
def page(browser):
    yield Page(browser)
    assert browser.get_log("browser") == []


def test_a_finding_shows_its_source_and_its_way_through_the_steps(page, tmp_path):
    page.open(troubled_review(tmp_path).finish(1))
    assert page.texts(".verdict .pill") == ["Failed, partial coverage"]
    assert "cursor.execute" in page.texts("mark")[0]
    assert page.texts(".way a") == ["reviewpassed", "verifypassed", "gatepartial"]
    page.click(".refuted summary")
    assert "Every caller checks first." in page.wait(".refuted .aside")[0]
    page.click("select[name=state] option[value='not checked']")
    page.wait(".rows > .unchecked:only-child")
    assert page.texts(".finding .title") == ["The cursor is never closed"]


def test_an_item_is_found_and_read_with_the_keyboard_alone(page, tmp_path):
    page.open(troubled_review(tmp_path).finish(1), "items")
    page.press("/", "real bugs", Keys.TAB, Keys.TAB, Keys.TAB, Keys.ENTER)
    [panel] = page.wait("dialog[open]")
    for text in (
        "Find real bugs",
        "SQL injection",
        "$0.03",
        "pytest 'workflows/review.py::review[",
    ):
        assert text in panel
    page.press(Keys.ESCAPE)
    page.wait("dialog:not([open])")
    assert "review[src/app.py]" in page.value("document.activeElement.innerText")


def test_diffs_charts_and_the_timeline(page, tmp_path):
    page.open(troubled_review(tmp_path).finish(1), "results")
    assert len(page.texts(".chart circle")) == 3 and len(page.texts(".chart .kept")) == 2
    assert page.texts(".markdown strong") == ["real"]
    page.click(".chart .kept")
    assert "max(1, len(values))" in page.wait("dialog .added")[0]
    page.press(Keys.ESCAPE)
    page.click("nav a[href='#timeline']")
    assert page.wait(".timeline > .name") == ["gw0", "gw1"]
    assert len(page.texts(".lane a")) == 4


def test_every_view_fits_a_phone_in_both_colour_schemes(page, tmp_path):
    sample, backgrounds = troubled_review(tmp_path).finish(1), set()
    for index, view in enumerate(("findings", "results", "items", "timeline", "run", "item-0")):
        page.open(sample, view, width=360, scheme=("light", "dark")[index % 2])
        assert page.value("document.documentElement.scrollWidth") <= 360, view
        backgrounds.add(page.value("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_markup_from_agents_is_shown_as_text(page, tmp_path):
    text = "</script><!--<script>window.ran=1</script><img src=x.png> ![a](x.png) {{data}} \ud800"
    sample = Sample(tmp_path, "<b>.py")
    item = sample.item(f"step[{text}]", "failed", reason=text, details=text, value=text)
    sample.call(item, text, Reply(text=text))
    sample.report(item, injection(title=text, description=text, file=text))
    item.sections.append(Section("markdown", text, text=f"{text} [b](javascript:alert(1))"))
    item.sections.append(Section("table", text, columns=[text], rows=[[text]]))
    sample.finish(1)
    for view in ("findings", "results", "item-0"):
        page.open(sample, view)
        assert page.value("document.body.innerText.includes('<img src=x.png>')")
        assert page.texts("img, b, #app script, a[href^=javascript]") == []
        assert page.value("window.ran") is None


def test_the_page_quotes_no_file_that_is_ignored_or_outside(page, tmp_path):
    root = tmp_path / "project"
    root.mkdir()
    git_init(root)
    (root / ".gitignore").write_text(".env\n", encoding="utf-8")
    for path in (root / ".env", tmp_path / "outside"):
        path.write_text("private words\n", encoding="utf-8")
    (root / "link").symlink_to(".env")
    sample = Sample(root)
    files = (".env", "../outside", str(tmp_path / "outside"), "link")
    sample.report(sample.item("gate"), *(injection(file=file, line=1) for file in files))
    page.open(sample.finish())
    assert len(page.texts(".finding")) == 4
    assert "private words" not in sample.read("report.html")


def test_ten_thousand_items_are_drawn_a_page_at_a_time_and_all_searchable(page, tmp_path):
    page.open(many_items(tmp_path, 10_000).finish())
    assert len(page.texts(".row")) == 60
    page.click(".more")
    assert len(page.texts(".row")) == 300
    page.press("/", "m9999.py")
    assert page.texts(".row .name") == ["review[src/m9999.py]"]
    page.click("nav a[href='#timeline']")
    assert len(page.wait(".lane")) == 8
