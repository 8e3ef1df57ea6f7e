"""The chat page, in Chromium."""

import importlib.util
import re
import shutil
import threading

import pytest

from serve.scripted import TIMEOUT_S
from serve.serving import serving
from support.tools import require

MARKUP = "<img src=x onerror=\"document.title='run'\"><script>document.title='run'</script> &amp;"


def test_the_page_may_load_only_its_own_files(server):
    reply = server.get("/")
    policy = reply.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
    for name in re.findall(r'(?:src|href)="(?!data:)(.*?)"', reply.text):
        assert server.get(f"/{name}").status == 200


@pytest.fixture(scope="module")
def browser():
    require("Chromium and its driver", shutil.which("chromium") and shutil.which("chromedriver"))
    require("selenium", importlib.util.find_spec("selenium"))
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    # The sandbox refuses to run as root. The browser resolves no name, so it stays on this machine.
    flags = ("headless", "no-sandbox", "disable-dev-shm-usage", "disable-background-networking")
    for flag in (*flags, "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def shown(browser, selector, containing=""):
    """Wait for the last such element to be in view with that text."""
    from selenium.common import StaleElementReferenceException
    from selenium.webdriver.support.wait import WebDriverWait

    def find(_):
        found = browser.find_elements("css selector", selector)
        return found and found[-1].is_displayed() and containing in found[-1].text and found[-1]

    return WebDriverWait(browser, TIMEOUT_S, 0.02, [StaleElementReferenceException]).until(find)


@pytest.mark.slow
def test_a_chat_stays_text(browser, server, engine):
    engine.say("<think><b>Hm</b></think>So ", release := threading.Event(), MARKUP)
    browser.get(server.url)
    shown(browser, "#prompt").send_keys("<i>Hi</i>\n")
    shown(browser, ".assistant .text", "So")  # It shows while the rest is to come.
    release.set()
    shown(browser, "#send")
    assert shown(browser, ".assistant .text").text == f"So {MARKUP}"
    assert [shown(browser, it).text for it in (".user", ".reasoning")] == ["<i>Hi</i>", "<b>Hm</b>"]
    assert re.match(r"[\d.]+ tokens a second · \d+ tokens", shown(browser, ".speed").text)
    assert (browser.title, browser.find_elements("css selector", "main :not(div)")) == (
        "Brazen",
        [],
    )

    engine.say("Again.")
    shown(browser, "#prompt").send_keys("More\n")
    shown(browser, ".assistant .text", "Again.")
    assert f"{MARKUP}<|im_end|><|im_start|>user\nMore" in engine.prompt()
    assert browser.get_log("browser") == []


@pytest.mark.slow
def test_stopping_errors_and_a_new_chat(browser, server, engine):
    engine.say("So", threading.Event())
    browser.get(server.url)
    shown(browser, "#prompt").send_keys("First\n")
    shown(browser, ".assistant .text", "So")
    shown(browser, "#stop").click()
    assert engine.next_sequence().outcome() == "cancelled"

    engine.say(ValueError("<b>No.</b>"))
    shown(browser, "#send")
    shown(browser, "#clear").click()
    shown(browser, "#prompt").send_keys("Second\n")
    assert shown(browser, "#error").text == "<b>No.</b>"
    assert shown(browser, "#prompt").get_property("value") == "Second"
    assert "First" not in engine.prompt()


@pytest.mark.slow
def test_the_page_asks_for_the_key(browser, engine):
    with serving(engine, api_key="sesame") as server:
        browser.get(server.url)
        shown(browser, "#key").send_keys("wrong\n")
        shown(browser, "#error", "not the server's key")
        shown(browser, "#key").clear()
        shown(browser, "#key").send_keys("sesame\n")
        shown(browser, "#prompt").send_keys("Hi\n")
        assert shown(browser, ".assistant .text", ".").text == "Hello there."


@pytest.mark.slow
def test_a_page_of_another_origin_cannot_start_work(browser, server, engine):
    with serving(engine) as other:
        browser.get(f"{other.url}/health")
        browser.execute_async_script(
            """const options = {method: "POST", mode: "no-cors", body: '{"prompt": "Hi"}'};
            fetch(arguments[0], options).catch(() => {}).then(() => arguments[1]());""",
            f"{server.url}/v1/completions",
        )
    assert 'path="other",status="403"' in server.get("/metrics").text
    assert engine.last is None
