"""Lode's Jinja against Python's.

The folder that LODE_TEST_DATA names may hold more templates, such as those of published models.
"""

import json
import os
import random
from pathlib import Path

import jinja2
import pytest
from jinja2.ext import Extension, loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment
from parrot import SPECIAL, TEMPLATE, Script
from talking import ask

FOLDER = os.environ.get("LODE_TEST_DATA")
TEMPLATES = [TEMPLATE, *(sorted(Path(FOLDER).glob("*.jinja")) if FOLDER else [])]
WORDS = [
    "Hi",
    " ",
    "\n",
    "\u3000",
    "é",
    "世界",
    "🙂",
    '"',
    "\\",
    "<b>",
    "{{ x }}",
    "\x01",
    "e\u0301",
]
TAGS = [tag.decode() for tag in SPECIAL]


class Generation(Extension):
    """The tag with which transformers marks an assistant's text."""

    tags = frozenset({"generation"})

    def parse(self, parser):
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def tojson(value, ensure_ascii=False, **options):
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def raise_exception(message):
    raise jinja2.TemplateError(message)


def compile_as_transformers_does(source):
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, loopcontrols]
    )
    environment.filters["tojson"] = tojson
    environment.globals["raise_exception"] = raise_exception
    return environment.from_string(source)


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_the_recorded_cases_are_what_jinja2_renders():
    file = json.loads(TEMPLATE.with_name("jinja_cases.json").read_text(encoding="utf-8"))
    for source, expected in file["cases"]:
        try:
            rendered = compile_as_transformers_does(source).render(file["variables"])
        except Exception:
            rendered = None
        assert rendered == expected, source


def draw_chat(draw, words):
    """A request, and the variables that it should give the template."""

    def text():
        return "".join(draw.choices(words, k=draw.randrange(5)))

    def value(depth=0):
        scalars = [text(), draw.randrange(-9, 99), draw.uniform(-1, 1) ** 9, 2.0, True, None]
        if depth == 2:
            return draw.choice(scalars)
        return draw.choice([*scalars, [value(depth + 1)], {text(): value(depth + 1), "b": []}, {}])

    def message(role):
        if role != "assistant":
            return {"role": role, "content": text()}
        calls = [
            {
                "type": "function",
                "function": {"name": "f", "arguments": {"z": value(), "a": value()}},
            }
            for _ in range(draw.randrange(3))
        ]
        content = text() if calls else f"{text()}.{text()}"
        thinking = {"reasoning_content": f"so{text()}"} if draw.random() < 0.5 else {}
        return {"role": role, "content": content, "tool_calls": calls} | thinking

    roles = ["system"] * draw.randrange(2) + draw.choices(
        ["user", "assistant", "tool"], k=draw.randint(1, 6)
    )
    function = {"description": text(), "parameters": {"type": "object", "default": value()}}
    tools = [
        {"type": "function", "function": {"name": f"f{i}"} | function}
        for i in range(draw.randrange(3))
    ]
    switches = draw.choice([{}, {"preserve_thinking": False}, {"enable_thinking": False}])
    effort = draw.choice(
        [{}, *({"reasoning_effort": level} for level in ("low", "medium", "xhigh"))]
    )
    chat = {"messages": [message(role) for role in roles], "tools": tools}
    return chat | effort | {"chat_template_kwargs": switches}, chat | effort | switches


@pytest.fixture(scope="module", params=TEMPLATES, ids=lambda path: path.stem)
def model(request, start):
    url = start(Script(plain="Hi 世界", template=request.param))
    return url, compile_as_transformers_does(request.param.read_text(encoding="utf-8"))


def test_prompts_equal_those_of_jinja2(model):
    url, template = model
    draw, rendered = random.Random(1), 0
    for _ in range(300):
        request, variables = draw_chat(draw, WORDS + TAGS)
        answer = ask(url, "/apply-template", request)
        try:
            expected = template.render(variables, add_generation_prompt=True)
        except jinja2.TemplateError as error:
            assert (answer.status, str(error) in answer.text) == (400, True)
        else:
            assert answer.json["prompt"] == expected
            rendered += 1
    assert rendered > 150


def test_a_long_tool_loop_is_within_the_limits(model):
    url, template = model
    call = {"type": "function", "function": {"name": "f", "arguments": {"a": "b" * 200}}}
    step = [
        {"role": "assistant", "content": "Next.", "tool_calls": [call]},
        {"role": "tool", "content": "a line of output\n" * 50},
    ]
    request = {"messages": [{"role": "user", "content": "Go"}, *step * 3000]}
    expected = template.render(request, add_generation_prompt=True)
    assert ask(url, "/apply-template", request).json["prompt"] == expected


def test_plain_text_tokenizes_as_the_whole_prompt_does(model):
    url, _ = model
    draw = random.Random(2)
    for _ in range(50):
        request, _ = draw_chat(draw, WORDS)
        request["messages"].append({"role": "user", "content": "Hi"})
        prompt = ask(url, "/apply-template", request).json
        assert (
            prompt["tokens"] == ask(url, "/tokenize", {"content": prompt["prompt"]}).json["tokens"]
        )


def test_text_from_outside_never_becomes_a_control_token(model):
    url, _ = model
    control = ask(url, "/tokenize", {"content": "".join(TAGS)}).json["tokens"]

    def control_tokens(text):
        call = {"function": {"name": "f", "arguments": {text: text, "list": [text]}}}
        request = {
            "messages": [
                {"role": "system", "content": text},
                {"role": "user", "content": text},
                {"role": "assistant", "content": text, "reasoning": text, "tool_calls": [call]},
                {"role": "tool", "content": text},
            ],
            "tools": [{"function": {"name": "f", "description": text, "parameters": {text: 1}}}],
        }
        tokens = ask(url, "/apply-template", request).json["tokens"]
        return [token for token in tokens if token in control]

    assert control_tokens("".join(TAGS)) == control_tokens("harmless") != []
