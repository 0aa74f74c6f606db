"""Images through the three protocols and the command line."""

import base64
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import anthropic
import pytest
from parrot import Script
from pictures import blots, data_url, png, saved
from talking import ask, chat, client
from test_template import TEMPLATES, compile_as_transformers_does

WIDE, TALL = saved(blots((320, 224))), saved(blots((192, 352)), "JPEG")
WIDE_TOKENS, TALL_TOKENS = 10 * 7, 6 * 11
OTHER = saved(blots((320, 224), seed=2))
QUESTION = "What is this?"
TOKENS = 12
OPTIONS = ["--device", "cpu", "--threads", 1, "--max-context", 1024]


@pytest.fixture(scope="module")
def model(tiny_model):
    return tiny_model("qwen4exp_images")


@pytest.fixture(scope="module")
def seer(serve, model):
    return serve(model, *OPTIONS)


@pytest.fixture
def site(tmp_path):
    """A server on this machine that has /wide.png: its URL, and the paths asked of it."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    (tmp_path / "wide.png").write_bytes(WIDE)
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def url_of(image):
    return image if isinstance(image, str) else data_url(image)


def chat_parts(*images):
    parts = [{"type": "image_url", "image_url": {"url": url_of(image)}} for image in images]
    return [*parts, {"type": "text", "text": QUESTION}]


def show(url, *images, role="user", **fields):
    return chat(
        url, messages=[{"role": role, "content": chat_parts(*images)}], max_tokens=1, **fields
    )


# Each of these asks about images, as a user or in a tool's result. It returns the greedy answer and
# the length of the prompt.


def by_chat(url, images, by_tool=False):
    messages = [{"role": "user", "content": chat_parts(*images)}]
    if by_tool:
        call = {"id": "1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
        messages = [
            {"role": "user", "content": "Look"},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": chat_parts(*images)},
        ]
    reply = client(url).chat.completions.create(
        model="any", messages=messages, max_tokens=TOKENS, temperature=0, reasoning_effort="none"
    )
    return reply.choices[0].message.content, reply.usage.prompt_tokens


def by_messages(url, images, by_tool=False):
    def source(image):
        if isinstance(image, str):
            return {"type": "url", "url": image}
        return {
            "type": "base64",
            "media_type": "image/png",
            "data": base64.b64encode(image).decode(),
        }

    parts = [*({"type": "image", "source": source(image)} for image in images), *chat_parts()]
    messages = [{"role": "user", "content": parts}]
    if by_tool:
        call = {"type": "tool_use", "id": "1", "name": "look", "input": {}}
        result = {"type": "tool_result", "tool_use_id": "1", "content": parts}
        messages = [
            {"role": "user", "content": "Look"},
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": [result]},
        ]
    api = anthropic.Anthropic(base_url=url, api_key="none", max_retries=0).messages
    fields = {"model": "any", "messages": messages, "thinking": {"type": "disabled"}}
    reply = api.create(max_tokens=TOKENS, extra_body={"temperature": 0}, **fields)
    tokens = reply.usage.input_tokens + (reply.usage.cache_read_input_tokens or 0)
    assert api.count_tokens(**fields).input_tokens == tokens
    return reply.content[0].text, tokens


def by_responses(url, images, by_tool=False):
    parts = [{"type": "input_image", "image_url": url_of(image)} for image in images]
    parts.append({"type": "input_text", "text": QUESTION})
    items = [{"role": "user", "content": parts}]
    if by_tool:
        items = [
            {"role": "user", "content": "Look"},
            {"type": "function_call", "call_id": "1", "name": "look", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "1", "output": parts},
        ]
    reply = client(url).responses.create(
        model="any",
        input=items,
        max_output_tokens=TOKENS,
        temperature=0,
        reasoning={"effort": "none"},
    )
    return reply.output_text, reply.usage.input_tokens


PROTOCOLS = [by_chat, by_messages, by_responses]


@pytest.mark.parametrize("by_tool", [False, True], ids=["user", "tool"])
def test_every_protocol_shows_the_model_the_same_images(seer, by_tool):
    (answer, tokens), *others = (protocol(seer, [WIDE, TALL], by_tool) for protocol in PROTOCOLS)
    assert others == [(answer, tokens)] * 2
    assert tokens == by_chat(seer, [], by_tool)[1] + WIDE_TOKENS + TALL_TOKENS + 4  # with the tags
    assert by_chat(seer, [WIDE, OTHER], by_tool)[0] != answer


def test_run_answers_as_the_server_does(cli, model, seer, tmp_path):
    files = {tmp_path / "é 1.png": WIDE, tmp_path / "2.jpg": TALL}
    for path, contents in files.items():
        path.write_bytes(contents)
    sampling = ["--effort", "off", "--temperature", 0, "-n", TOKENS]
    command = ["run", model, QUESTION, *OPTIONS, *sampling]
    ids = cli(*command, "--print-ids", *(f"--image={path}" for path in files)).split()
    text = ask(seer, "/detokenize", {"tokens": list(map(int, ids))}).json["content"]
    assert text.strip() == by_chat(seer, [WIDE, TALL])[0].strip()

    assert "absent.png" in cli.fails(*command, "--image", tmp_path / "absent.png")
    assert "model.gguf: expected a PNG" in cli.fails(*command, "--image", model)
    assert "--mmproj" in cli.fails(*command, "--image", tmp_path / "2.jpg", "--mmproj", "off")


@pytest.mark.parametrize("template", TEMPLATES, ids=lambda path: path.stem)
def test_the_template_places_each_image(start, tower, template):
    url = start(Script(plain="Hi", template=template), *tower)
    text = {"type": "text", "text": " A real <|image_pad|> is not this. "}
    messages = [{"role": "user", "content": [text, *chat_parts(WIDE, TALL)]}]
    jinja = compile_as_transformers_does(template.read_text(encoding="utf-8"))
    messages_for_jinja = [
        {"role": "user", "content": [text, *[{"type": "image"}] * 2, *chat_parts()]}
    ]
    rendered = ask(url, "/apply-template", {"messages": messages}).json
    assert rendered["prompt"] == jinja.render(
        messages=messages_for_jinja, add_generation_prompt=True
    )
    tokens = chat(url, messages=messages, max_tokens=1).json["usage"]["prompt_tokens"]
    assert tokens == len(rendered["tokens"]) + WIDE_TOKENS + TALL_TOKENS - 2


def test_the_cache_goes_by_an_images_content(seer):
    first, second = (saved(blots((320, 224), seed=seed)) for seed in (3, 4))
    cached = [show(seer, image).json["timings"]["cache_n"] for image in (first, second, first)]
    assert cached[0] < 10 and cached[1] < 10 and cached[2] > WIDE_TOKENS


def test_a_large_image_is_scaled_down(serve, model, seer):
    url = serve(model, *OPTIONS, "--max-image-tokens", 100)
    large = saved(blots((1280, 1280)), "JPEG")
    tokens = [show(url, image).json["usage"]["prompt_tokens"] for image in (large, WIDE)]
    assert tokens[0] - tokens[1] == 100 - WIDE_TOKENS
    assert show(seer, large).json["error"]["code"] == "context_length_exceeded"


def test_a_url_is_fetched_only_with_the_option(serve, model, seer, site):
    address, asked = site
    for protocol in PROTOCOLS:
        with pytest.raises(Exception, match=r"400.*--fetch-images"):
            protocol(seer, [f"{address}/wide.png"])
    assert asked == []

    url = serve(model, *OPTIONS, "--fetch-images")
    expected = by_chat(url, [WIDE])
    assert [protocol(url, [f"{address}/wide.png"]) for protocol in PROTOCOLS] == [expected] * 3
    for image, reason in [
        (f"{address}/absent.png", "answered 404"),
        (f"{address}/", "expected a PNG"),
        (model.with_name("image-0.png").as_uri(), "expected data:"),
    ]:
        answer = show(url, image)
        assert (answer.status, reason in answer.text) == (400, True), answer.text


BAD_IMAGES = {
    "expected a PNG, JPEG, WebP or GIF": saved(blots(), "BMP"),
    "PNG image is damaged": WIDE[:-2000],
    "found 9000 x 9000": png((9000, 9000), 8, 2),  # it has a header, and no pixels
    "200 times as long": saved(blots((603, 3))),
    "an image in base64": "data:image/png;base64,not base 64!",
    "expected data:": "data:image/png,plain",
}


@pytest.mark.parametrize("reason", BAD_IMAGES)
def test_a_bad_image_is_refused_before_the_model_loads(serve, model, reason):
    url = serve(model, *OPTIONS, "--lazy")
    answer = show(url, WIDE, BAD_IMAGES[reason], stream=True)
    message = answer.json["error"]["message"]
    assert answer.status == 400
    assert message.startswith("messages[0].content[1]") and reason in message
    assert not ask(url, "/health").json["loaded"]


def test_only_users_and_tools_send_images(seer):
    for role in ("system", "assistant"):
        assert show(seer, WIDE, role=role).json["error"]["code"] == "unsupported_parameter"


def test_a_server_says_whether_it_reads_images(seer, greeter):
    for url, inputs in (seer, ["text", "image"]), (greeter, ["text"]):
        assert ask(url, "/v1/models").json["data"][0]["architecture"]["input_modalities"] == inputs
        assert ask(url, "/props").json["modalities"]["vision"] == (url == seer)
    answer = show(greeter, WIDE)
    assert (answer.status, "--mmproj" in answer.text) == (400, True)
