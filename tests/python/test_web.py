"""The web page, in headless Chromium, against the real server."""

import json
import mimetypes
import os
import random
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from conftest import read_into_ram
from parrot import Script
from pictures import blots, data_url, saved
from playwright.sync_api import expect, sync_playwright
from talking import GREETER, SLOW, SLOWLY, as_if_offloading, ask, chat, write_parrot

CODE = "all:\n\tcc <main.c"
ANSWER = [
    "## Roots\n\nThey are **real** if ",
    "$b^2 \\ge 4ac$",
    ".\n\n$$x = \\frac{-b}{2a}$$\n\n",
    f"```make\n{CODE}\n```",
    "\n\n| a | b |\n|---|---|\n| 1 | 2 |",
]
WRITER = Script(thinking=["Let me see.\n", "</think>", "\n\n", *ANSWER], plain=ANSWER)
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    if not program:
        (pytest.fail if os.getenv("CI") else pytest.skip)("Chromium is not installed")
    # lode.test is this machine under a name that the browser does not trust. No other name exists.
    names = "MAP lode.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        arguments = [f"--host-resolver-rules={names}", "--no-proxy-server"]
        yield playwright.chromium.launch(executable_path=program, args=arguments)


@pytest.fixture
def visit(browser):
    """`visit(url)` opens the page in a fresh profile. An exception in it fails the test."""
    contexts, errors = [], []

    def open_page(url, **options):
        contexts.append(browser.new_context(**options))
        contexts[-1].on("weberror", lambda event: errors.append(event.error))
        page = contexts[-1].new_page()
        page.goto(url)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []


@pytest.fixture(scope="module")
def writer(start):
    return start(WRITER, "--allowed-host", "lode.test")


@pytest.fixture(scope="module")
def seer(start, tower):
    return start(GREETER, *tower, "--max-image-tokens", 64)


@pytest.fixture(scope="module")
def slow(serve, tmp_path_factory):
    return serve(write_parrot(tmp_path_factory, SLOW), *SLOWLY, "--parallel", 1)


@pytest.fixture
def bystander():
    """Another server on this machine: its URL, and the paths that it has been asked for."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def send(page, text):
    """Returns the request's body."""
    page.get_by_label("Message", exact=True).fill(text)
    with page.expect_request("**/chat/completions") as request:
        button(page, "Send").click()
    return request.value.post_data_json


def say(page, text):
    """The same, once the answer has ended."""
    body = send(page, text)
    expect(button(page.locator(".answer").last, "Retry")).to_be_visible()
    return body


def render(page, texts, expression):
    """The expression's value for each text, in which `view` is the element that shows it."""
    return page.evaluate(
        """async (texts) => {
          const {MarkdownView} = await import('./web/markdown.js');
          return texts.map((steps) => {
            const markdown = new MarkdownView();
            for (const text of [steps].flat()) markdown.show(text);
            const view = markdown.element;
            return EXPRESSION;
          });
        }""".replace("EXPRESSION", expression),
        texts,
    )


def test_an_answer_is_typeset_from_the_servers_own_files(visit, writer):
    page = visit("about:blank", permissions=["clipboard-read", "clipboard-write"])
    responses, complaints = [], []
    page.on("response", lambda response: responses.append(response))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(writer)
    say(page, "<b>Solve</b> it")

    expect(page.locator(".question p")).to_have_text("<b>Solve</b> it")
    answer = page.locator(".answer")
    expect(answer.get_by_role("heading")).to_have_text("Roots")
    expect(answer.locator("strong")).to_have_text("real")
    expect(answer.locator(".katex annotation")).to_have_text(["b^2 \\ge 4ac", "x = \\frac{-b}{2a}"])
    expect(answer.get_by_role("cell")).to_have_text(["1", "2"])
    expect(answer.locator(".hljs-section")).to_have_text("all:")
    expect(answer.locator(".summary")).to_contain_text("tokens/s")
    button(answer, "Copy code").click()
    assert page.evaluate("navigator.clipboard.readText()") == CODE

    expect(answer).not_to_contain_text("Let me see.")
    answer.get_by_text("Thought for").click()
    expect(answer.get_by_text("Let me see.")).to_be_visible()

    page.evaluate("document.fonts.ready")
    assert any(response.url.endswith(".woff2") for response in responses)
    assert [r.url for r in responses if not (r.ok and r.url.startswith(writer))] == []
    assert complaints == []


def test_a_models_text_runs_nothing_and_loads_nothing(visit, start, bystander):
    other, asked = bystander
    markup = [
        "<script>window.ran = 1</script>",
        '<img src="x" onerror="window.ran = 1">',
        f'<iframe src="{other}/frame"></iframe>',
        f"<style>@import '{other}/style';</style>",
    ]
    markdown = [
        f"![chart]({other}/picture)",
        "[run](javascript:window.ran=1) [near](/unload)",
        f"$\\includegraphics{{{other}/formula}} \\href{{{other}/link}}{{x}}$",
        '```"><img src=x>\n</code><img src=x>\n```',
    ]
    page = visit(start(Script(thinking=["</think>", "\n\n".join(markup + markdown)])))
    say(page, "Hi")

    text = page.locator(".answer > .markdown")
    for line in markup:
        expect(text).to_contain_text(line)
    expect(text.locator("script, img, iframe, style")).to_have_count(0)
    expect(text.get_by_role("link", name="chart")).to_have_attribute("rel", "noopener noreferrer")
    expect(text.locator(f'a:not([href^="{other}"]), .katex [href]')).to_have_count(0)

    # The page's policy holds by itself.
    page.evaluate(
        """(url) => new Promise((failed) => {
          document.body.insertAdjacentHTML('beforeend', `<img src="${url}" onerror="ran = 1">`);
          document.body.lastChild.addEventListener('error', failed);
        })""",
        f"{other}/direct",
    )
    assert page.evaluate("window.ran") is None
    assert asked == []
    page.goto(f"{other}/visited")
    assert "/visited" in asked


def test_what_counts_as_a_formula(visit, writer):
    cases = {
        r"$a_1 * b_2 * c$ and \(x\)": ["a_1 * b_2 * c", "x"],
        "so $ n^2 $, the $n$th": [" n^2 ", "n"],
        "Thus\n\\[\na\n- b\n\\]\nholds": ["\na\n- b\n"],
        "1. Take\n   $$x<y$$": ["x<y"],
        "From $5 to $10, or $3-$4": [],
        r"`$x$`, \$y\$ and $HOME/$USER": [],
        "```\n$$x$$\n```": [],
        r"$\frac{$ and $\def\a{\a}\a$": [],
    }
    formulas = "[...view.querySelectorAll('annotation')].map((tex) => tex.textContent)"
    assert render(visit(writer), list(cases), formulas) == list(cases.values())


def test_a_text_looks_the_same_however_it_arrives(visit, writer):
    pieces = [
        *"ab*_`$|>#\t\n\n ",
        "\n\n",
        "```",
        "$$",
        "- ",
        "1. ",
        "[r]",
        "\n[r]: mailto:r\n",
        "---",
    ]
    rng = random.Random(1)
    texts = ["".join(rng.choices(pieces, k=30)) for _ in range(60)]
    steps = [[text[:end] for end in sorted(rng.sample(range(30), 5))] + [text] for text in texts]
    page = visit(writer)
    assert render(page, steps, "view.innerHTML") == render(page, texts, "view.innerHTML")


def test_text_past_the_limits_is_shown_as_it_is(visit, writer):
    texts = ["**a**\n\n" * 30_000, "**a** " * 6000, ">" * 20_000, ("*a " * 9000 + "\n\n") * 7]
    assert render(visit(writer), texts, "view.textContent") == texts


def test_edits_and_retries_keep_every_version(visit, greeter):
    page = visit(greeter)
    say(page, "One")
    assert say(page, "Two")["messages"] == [
        {"role": "user", "content": "One"},
        {"role": "assistant", "content": "Hello there!", "reasoning_content": "Let me see."},
        {"role": "user", "content": "Two"},
    ]
    questions = page.locator(".question > p")
    button(page, "Retry").last.click()
    expect(page.locator(".answer .versions")).to_have_text("2 / 2")

    button(page, "Edit").first.click()
    page.get_by_label("Edit the message").fill("Three")
    with page.expect_request("**/chat/completions") as request:
        page.keyboard.press("Enter")
    assert request.value.post_data_json["messages"] == [{"role": "user", "content": "Three"}]
    expect(page.locator(".summary")).to_have_count(1)

    page.reload()
    expect(questions).to_have_text(["Three"])
    button(page, "Previous version").click()
    expect(questions).to_have_text(["One", "Two"])
    expect(page.locator(".answer > .markdown")).to_have_text(["Hello there!"] * 2)
    expect(page.locator(".answer .versions")).to_have_text("2 / 2")


def test_chats_are_saved_shared_between_tabs_and_deleted(visit, greeter):
    page = visit(greeter)
    say(page, "First")
    expect(page).to_have_url(re.compile("#."))
    tab = page.context.new_page()
    tab.goto(page.url)
    expect(tab.locator(".answer")).to_be_visible()
    say(page, "From one tab")
    say(tab, "From the other")

    page.get_by_role("link", name="New chat").click()
    expect(page.locator("#welcome")).to_be_visible()
    say(page, "Second")
    chats = page.locator("#chats a")
    expect(chats).to_have_text(["Second", "First"])
    chats.last.click()
    expect(page.locator(".question > p")).to_have_text(["First", "From the other"])
    button(page, "Previous version").click()
    expect(page.locator(".question > p")).to_have_text(["First", "From one tab"])

    page.on("dialog", lambda dialog: dialog.accept())
    button(page.get_by_role("listitem").filter(has_text="First"), "Delete chat").click()
    expect(page.locator("#welcome")).to_be_visible()
    page.reload()
    expect(chats).to_have_text(["Second"])


def hand_over(page, event, file, text=None):
    """Pastes or drops a PNG file, with `text` as its plain and its rich form if that is given."""
    page.evaluate(
        """([event, bytes, text]) => {
          const data = new DataTransfer();
          data.items.add(new File([new Uint8Array(bytes)], 'a.png', {type: 'image/png'}));
          if (text) for (const type of ['text/plain', 'text/html']) data.setData(type, text);
          const options = {bubbles: true, clipboardData: data, dataTransfer: data};
          const Kind = event === 'paste' ? ClipboardEvent : DragEvent;
          document.querySelector('#prompt').dispatchEvent(new Kind(event, options));
        }""",
        [event, list(file), text],
    )


def pick(page, name, file):
    with page.expect_file_chooser() as chooser:
        button(page, "Attach images").click()
    kind = mimetypes.guess_type(name)[0]
    chooser.value.set_files({"name": name, "mimeType": kind, "buffer": file})


def images_in(message):
    return [part["image_url"]["url"] for part in message["content"][:-1]]


def test_images_are_picked_pasted_dropped_and_kept(visit, seer):
    page = visit(seer)
    files = [saved(blots(seed=seed)) for seed in range(4)]
    pick(page, "0.png", files[0])
    expect(page.locator("#attached img")).to_have_count(1)
    hand_over(page, "paste", files[1])
    hand_over(page, "paste", files[1], text="A table")
    hand_over(page, "drop", files[2])
    hand_over(page, "drop", files[3])
    expect(page.locator("#attached img")).to_have_count(4)
    button(page, "Remove image 3").click()
    kept = [data_url(files[index]) for index in (0, 1, 3)]
    assert images_in(say(page, "")["messages"][0]) == kept
    expect(page.locator(".answer")).to_contain_text("Hello there!")
    expect(page.locator("#attached img")).to_have_count(0)
    expect(page.locator("#chats a")).to_have_text("Image")

    page.reload()
    expect(page.get_by_alt_text("Image 3")).to_have_js_property("naturalWidth", 90)
    button(page, "Edit").click()
    page.get_by_label("Edit the message").fill("What are they?")
    page.keyboard.press("Enter")
    expect(page.locator(".question .versions")).to_have_text("2 / 2")
    expect(button(page, "Retry")).to_be_visible()
    first, _, last = say(page, "Thanks")["messages"]
    assert (images_in(first), first["content"][-1]["text"]) == (kept, "What are they?")
    assert last["content"] == "Thanks"


def test_the_page_converts_what_the_server_would_refuse(visit, seer):
    page = visit(seer)
    pick(page, "notes.txt", b"No image")
    expect(page.locator("#notice")).to_contain_text("Cannot read notes.txt")
    pick(page, "large.bmp", saved(blots((4096, 2048)), "BMP"))
    (url,) = images_in(say(page, "Look")["messages"][0])
    assert url.startswith("data:image/jpeg;")
    expect(page.get_by_alt_text("Image 1")).to_have_js_property("naturalWidth", 2897)
    expect(page.locator(".answer")).to_contain_text("Hello there!")


def test_without_a_tower_the_page_takes_no_images(visit, greeter):
    page = visit(greeter)
    expect(page.locator("#context")).to_contain_text("tokens")
    expect(button(page, "Attach images")).to_be_hidden()
    hand_over(page, "drop", saved(blots()))
    expect(page.locator("#notice")).to_contain_text("reads no images")
    assert say(page, "Hi")["messages"] == [{"role": "user", "content": "Hi"}]


def test_stopping_frees_the_server_and_keeps_the_text(visit, slow):
    page = visit(slow)
    send(page, "Go")
    page.get_by_text("Thinking for").click()
    expect(page.locator("details")).to_contain_text("onward on and onward")
    page.keyboard.press("Escape")
    expect(page.locator(".summary")).to_have_text("Stopped")

    # The server has one slot, which this answer needs.
    button(page, "Think").click()
    assert say(page, "Quickly")["reasoning_effort"] == "none"
    expect(page.locator(".answer").last).to_contain_text("Done.")
    page.reload()
    page.get_by_text("Thought for").click()
    expect(page.locator("details").first).to_contain_text("onward on and onward")


def test_the_end_stays_in_sight_until_the_reader_scrolls_away(visit, slow):
    page = visit(slow, viewport={"width": 300, "height": 300})
    send(page, "Go")
    page.get_by_text("Thinking for").click()
    page.evaluate("scroller.scrollTop = scroller.scrollHeight")
    page.wait_for_function("() => scroller.scrollTop > 200")
    height = page.evaluate("scroller.scrollTop = 100, scroller.scrollHeight")
    page.wait_for_function(f"() => scroller.scrollHeight > {height}")
    assert page.evaluate("scroller.scrollTop") == 100


def test_the_monitor_follows_answers_that_go_on_behind_it(visit, slow):
    page = visit(slow)
    for text in ("Go", "Wait"):
        page.get_by_role("link", name="New chat").click()
        expect(page.locator("#welcome")).to_be_visible()
        send(page, text)
        expect(page.locator("#chats a").first).to_have_text(text)
    page.get_by_role("link", name="Monitor").click()
    expect(page.locator("#queue .state")).to_have_text(["Writing", "Waiting"])
    expect(page.locator("#speed .value")).to_have_text(re.compile(r"[1-9].*tokens/s"))

    page.get_by_role("link", name="Go").click()
    button(page, "Stop").click()
    page.get_by_role("link", name="Monitor").click()
    expect(page.locator("#queue .state")).to_have_text(["Writing"])


def test_the_monitor_shows_drafts_memory_and_conversations(visit, start):
    repeater = Script(thinking=" on and onward", loop=["thinking"])
    url = start(repeater, "--spec", 4, "--conversation-cache-mib", 64, "--disk-cache-mib", 0)
    replies = [
        chat(url, messages=[{"role": "user", "content": text * 100}], max_tokens=40).json
        for text in "ab"
    ]
    drafted, accepted = (
        sum(r["timings"][k] for r in replies) for k in ("draft_n", "draft_n_accepted")
    )
    page = visit(f"{url}/#monitor")
    expect(page.locator("#drafts .note")).to_have_text(f"{accepted} of {drafted} tokens")
    expect(page.locator("#memory")).to_contain_text(re.compile(r"CPU.*Weights [1-9].*up to 64 MiB"))
    # Each has several checkpoints, and the last of them lacks only the token that was never read.
    rows = [f"RAM{reply['usage']['total_tokens'] - 1}" for reply in replies]
    expect(page.locator("#cached tbody tr")).to_have_text(rows)

    assert ask(url, "/unload", {}, {"Content-Type": "application/json"}).status == 200
    expect(page.locator("#memory")).to_contain_text(re.compile("unloaded.*Weights 0 B"))


def drawn_tiers(page):
    """The tier that the map shows in the middle of each expert's place, by layer."""
    return page.locator("#expert-map svg").evaluate(
        """(map) => {
          const {width, height} = map.viewBox.baseVal;
          const paths = ['vram', 'ram', 'disk'].map((name) => map.querySelector(`.${name}`));
          const tier = (x, y) => paths.findIndex((path) => path.isPointInFill(new DOMPoint(x, y)));
          return Array.from({length: Math.ceil(height)}, (_, layer) =>
              Array.from({length: width}, (_, expert) => tier(expert + 0.5, layer + 0.5)));
        }"""
    )


def test_the_monitor_maps_the_experts_of_a_model_on_the_cpu(visit, serve, tiny_model):
    url = serve(tiny_model(), "--device", "cpu", "--threads", 1)
    read_into_ram(tiny_model())
    experts = ask(url, "/monitor").json["experts"]
    layers, per_layer = len(experts["layers"]), experts["per_layer"]
    assert experts["ram"]["experts"] == layers * per_layer > 0
    assert experts["traffic"] is None

    page = visit(f"{url}/#monitor")
    card = page.locator("#experts")
    expect(card.get_by_role("listitem")).to_contain_text(["VRAM 0%", "RAM 100%", "Disk 0%"])
    expect(card).to_contain_text("The CPU reads experts")
    expect(card).not_to_contain_text("Hit rate")
    assert drawn_tiers(page) == [[1] * per_layer] * layers

    assert ask(url, "/unload", {}, {"Content-Type": "application/json"}).status == 200
    expect(card).to_be_hidden()


def test_the_monitor_follows_offloaded_experts_on_a_phone(visit, greeter):
    state = ask(greeter, "/monitor").json
    assert state["experts"] is None
    tiers = [[0, 0, 1, 2, 1], [2, 1, 1, 0, 1]]
    reply = as_if_offloading(state, tiers)
    page = visit("about:blank", **PHONE)
    page.route("**/monitor", lambda route: route.fulfill(json=reply))
    page.goto(f"{greeter}/#monitor")

    card = page.locator("#experts")
    shares = ["VRAM 30% 3 MiB", "RAM 50% 5 MiB", "Disk 20% 2 MiB"]
    expect(card.get_by_role("listitem")).to_have_text(shares)
    expect(card.get_by_role("img")).to_have_accessible_name(
        "A map of 2 layers of 5 experts: VRAM 3, RAM 5, Disk 2"
    )
    assert drawn_tiers(page) == tiers
    expect(page.locator("#hit-rate")).to_have_text("Hit rate 75% since loading")
    expect(card).to_contain_text(re.compile("fetches 6 MiB.*computes 4 MiB.*1 MiB come from disk"))
    expect(page.locator("#memory")).to_contain_text(re.compile("Experts 3 MiB.*RAM.*Experts 5 MiB"))
    assert page.evaluate("monitor.scrollWidth <= monitor.clientWidth")

    # From now on, each reply has one more miss and no more hits.
    def later(route):
        reply["experts"]["traffic"]["misses"] += 1
        route.fulfill(json=reply)

    tiers.reverse()
    reply = as_if_offloading(state, tiers)
    page.route("**/monitor", later)
    expect(page.locator("#hit-rate")).to_contain_text("Hit rate 0% now")
    assert drawn_tiers(page) == tiers


def test_the_key_is_asked_for_until_it_is_right(visit, start):
    url = start(GREETER, "--api-key", "sésame")
    assert [ask(url, path).status for path in ("/", "/monitor", "/web/x.js")] == [200, 401, 404]
    page = visit(url)
    key = page.get_by_label("Key", exact=True)
    key.fill("wrong")
    key.press("Enter")
    expect(page.get_by_text("refused that key")).to_be_visible()
    key.fill(" sésame ")
    key.press("Enter")
    say(page, "Hi")
    expect(page.locator(".answer")).to_contain_text("Hello there!")
    assert "same" not in page.evaluate("JSON.stringify(localStorage)")

    tab = page.context.new_page()
    tab.goto(url)
    tab.get_by_label("Remember").check()
    tab.get_by_label("Key", exact=True).fill("sésame")
    button(tab, "Connect").click()
    expect(tab).to_have_title(page.title())
    tab = page.context.new_page()
    tab.goto(url)
    expect(tab).to_have_title(page.title())


def test_failures_are_explained_and_lose_nothing(visit, greeter):
    page = visit(greeter)
    error = page.locator(".error").last
    say(page, "x" * 5000)
    too_long = chat(greeter, messages=[{"role": "user", "content": "x" * 5000}])
    expect(error).to_have_text(too_long.json["error"]["message"])

    page.goto(greeter)
    page.context.set_offline(True)
    say(page, "Hi")
    expect(error).to_contain_text("Cannot reach the server")
    page.context.set_offline(False)

    chunk = json.dumps({"choices": [{"delta": {"content": "Hel"}}]})
    page.route("**/completions", lambda route: route.fulfill(body=f"data: {chunk}\n\n"), times=1)
    button(page, "Retry").click()
    expect(page.locator(".answer")).to_contain_text(re.compile("Hel.*connection.*lost", re.DOTALL))
    button(page, "Retry").click()
    expect(page.locator(".answer")).to_contain_text("Hello there!")


def test_settings_by_keyboard_alone(visit, greeter):
    page = visit(greeter, color_scheme="dark")
    background = "getComputedStyle(document.body).backgroundColor"
    dark = page.evaluate(background)
    expect(page.locator("#prompt")).to_be_focused()
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    page.keyboard.type("Be brief.")
    for key in ("Tab", "0", "Tab", "L", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    page.reload()
    assert page.evaluate(background) != dark

    expect(page.locator("#prompt")).to_be_focused()
    with page.expect_request("**/chat/completions") as request:
        for key in ("a", "Shift+Enter", "b", "Enter"):
            page.keyboard.press(key)
    body = request.value.post_data_json
    assert [message["content"] for message in body["messages"]] == ["Be brief.", "a\nb"]
    assert body["temperature"] == 0


def test_a_phone_on_plain_http(visit, writer):
    page = visit(writer.replace("127.0.0.1", "lode.test"), **PHONE)
    overflows = """[...document.querySelectorAll('html, #scroller, #monitor')]
                   .some((box) => box.scrollWidth > box.clientWidth)"""
    say(page, "long" * 40)
    assert not page.evaluate(overflows)

    assert not page.evaluate("isSecureContext")
    button(page, "Copy code").tap()
    page.locator("#prompt").press("Control+V")
    expect(page.locator("#prompt")).to_have_value(CODE)

    button(page, "Menu").tap()
    page.get_by_role("link", name="Monitor").tap()
    expect(page.get_by_role("navigation")).to_be_hidden()
    expect(page.locator("#memory")).to_contain_text("Weights")
    assert not page.evaluate(overflows)
