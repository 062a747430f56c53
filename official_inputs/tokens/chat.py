"""A tokenizer's chat template: from conversations to token ids, and to the mask of those that count."""

import bisect
import datetime
import json
import operator
import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from official_inputs.files.access import status_if_there
from official_inputs.files.documents import read_json
from official_inputs.files.storage import absolute
from official_inputs.files.text import text_lines
from official_inputs.packages import needed_by
from official_inputs.problems import Refusal, Unusable, option
from official_inputs.tokens.templates import Ids
from official_inputs.tokens.tokenizer import Tokenizer

Conversation = list[dict[str, str]]
Span = tuple[int, int]

ASSISTANT = "assistant"
_PLACEHOLDER = "\ue000turn\ue001"
# `transformers`' own tag, which only marks.
_GENERATION = re.compile(r"(\{%-?\s*)(end)?generation(\s*-?%\})")


def read_config(tokenizer_path: str, template_path: str | None) -> dict[str, Any]:
    """The template and the special tokens, from the files that lie beside a `tokenizer.json`."""
    path = absolute(os.path.expanduser(tokenizer_path))
    beside = path.removesuffix(".json") + "_config.json"
    stored = (
        read_json(beside, unique_keys=False) if path.endswith(".json") and status_if_there(beside) else {}
    )
    stored = stored if isinstance(stored, dict) else {}
    tokens = {
        key: value.get("content") if isinstance(value, dict) else value
        for key, value in stored.items()
        if key.endswith("_token")
    }
    template = stored.get("chat_template")
    if isinstance(template, list):
        template = next((each.get("template") for each in template if each.get("name") == "default"), None)
    own_file = posixpath.join(posixpath.dirname(path), "chat_template.jinja")
    if template_path or (posixpath.basename(path) == "tokenizer.json" and status_if_there(own_file)):
        template = "".join(text_lines(os.fspath(template_path or own_file)))
    if not isinstance(template, str):
        raise Refusal(
            tokenizer_path,
            "no chat template lies beside it",
            "Put the model's tokenizer_config.json or chat_template.jinja into its folder, or pass "
            f"{option('chat_template')}.",
        )
    return {key: value for key, value in tokens.items() if isinstance(value, str)} | {
        "chat_template": template
    }


class ChatTemplate:
    """It runs in Jinja's sandbox, with what `transformers` gives a template."""

    def __init__(self, config: Mapping[str, Any], tokenizer: Tokenizer, today: datetime.date) -> None:
        with needed_by("A chat template"):
            import jinja2.sandbox

        # A stopped conversion goes on another day only if the date doesn't matter.
        self._arguments = config, tokenizer, today if "strftime_now" in config["chat_template"] else today.min

        def fail(message: str) -> NoReturn:
            raise jinja2.TemplateError(message)

        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = lambda value, **options: json.dumps(
            value, **{"ensure_ascii": False} | options
        )
        sandbox.globals |= {**config, "raise_exception": fail, "strftime_now": today.strftime}
        source = _GENERATION.sub(
            lambda tag: f"{tag[1]}{'endif' if tag[2] else 'if true'}{tag[3]}", config["chat_template"]
        )
        try:
            self._template = sandbox.from_string(source)
        except jinja2.TemplateSyntaxError as error:
            raise Refusal(
                f"The chat template, line {error.lineno}", str(error.message), "Correct it."
            ) from None
        self._errors = (
            jinja2.TemplateError,
            TypeError,
            ValueError,
            LookupError,
            ArithmeticError,
            RecursionError,
        )
        self._tokenizer, specials = tokenizer, sorted(tokenizer.special_tokens(), key=len, reverse=True)
        self._special_ids = np.array(list(map(tokenizer.id_of, specials)), np.int64)
        pattern = "|".join(map(re.escape, specials)) or "(?!)"
        self._special, self._ending = re.compile(pattern), re.compile(rf"\s*(?:{pattern})")

    def __reduce__(self) -> tuple[Any, ...]:
        return ChatTemplate, self._arguments

    def _text(self, messages: Conversation) -> str:
        try:
            return self._template.render(
                messages=messages, add_generation_prompt=False, tools=None, documents=None
            )
        except self._errors as error:
            raise Unusable(f"the chat template fails on it: {str(error)[:200]}") from None

    def rendered(self, messages: Conversation, loss: str) -> tuple[str, list[Span]]:
        """The text, and the characters that count: each of the assistant's turns, with its end token."""
        text = self._text(messages)
        turns = [n for n, each in enumerate(messages) if each["role"] == ASSISTANT]
        if loss == "all":
            return text, [(0, len(text))]
        if not turns:
            raise Unusable(f"it has no turn of the role {ASSISTANT!r}, so none of it would count")
        # What the template puts around the turns shows where they lie, whatever it does to their text.
        marked = [
            each | {"content": _PLACEHOLDER} if each["role"] == ASSISTANT else each for each in messages
        ]
        first, *afters = self._text(marked).split(_PLACEHOLDER)
        spans, at = [], len(first) if text.startswith(first) and len(afters) == len(turns) else -1
        if at >= 0:
            for turn, after in zip(turns, afters, strict=False):
                content = messages[turn]["content"]
                whole = (
                    at + len(own) for own in (content, content.strip()) if text.startswith(own + after, at)
                )
                stop = len(text) - len(after) if turn == turns[-1] else next(whole, text.find(after, at))
                if stop < at or not text.startswith(after, stop):
                    break
                ending = self._ending.match(text, stop)
                spans.append((at, ending.end() if ending else stop))
                at = stop + len(after)
        if len(spans) < len(turns):
            raise Unusable(
                "the chat template hides where the assistant's turns lie", f"Pass {option('loss', 'all')}."
            )
        return text, spans[-1:] if loss == "last" else spans

    def encoded(self, rendered: Sequence[tuple[str, list[Span]]]) -> tuple[Ids, np.ndarray]:
        """The texts' ids, and for each id a 1 if it counts."""
        ids = self._tokenizer.bare_ids([text for text, _ in rendered])
        # The library gives no offsets. So what lies between a special token and an edge is tokenized too.
        stretches, origins, edges = [], [], ids.edges.tolist()
        specials = np.flatnonzero(np.isin(ids.values, self._special_ids)).tolist()
        for row, (text, spans) in enumerate(rendered):
            characters = [each.start() for each in self._special.finditer(text)]
            tokens = specials[
                bisect.bisect_left(specials, edges[row]) : bisect.bisect_left(specials, edges[row + 1])
            ]
            if len(tokens) != len(characters):
                characters, tokens = [], []
            characters, tokens = [0, *characters], [edges[row], *tokens]
            for edge in (edge for span in spans for edge in span):
                slot = max(bisect.bisect_left(characters, edge) - 1, 0)
                stretches.append(text[characters[slot] : edge])
                origins.append((tokens[slot], edges[row + 1]))
        steps, values = np.zeros(len(ids.values) + 1, np.int8), ids.values.tolist()
        for number, ((origin, end), own) in enumerate(
            zip(origins, self._tokenizer.bare_ids(stretches).tolist(), strict=True)
        ):
            agree = [*map(operator.eq, own, values[origin : min(origin + len(own), end)]), False]
            steps[origin + agree.index(False)] += -1 if number % 2 else 1
        return ids, (np.cumsum(steps[:-1]) > 0).astype(np.uint8)
