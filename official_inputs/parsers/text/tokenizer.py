"""What the converter and the parsers need of a tokenizer, whichever library runs it."""

import abc
from collections.abc import Iterable, Sequence

from official_inputs.errors import guess
from official_inputs.parsers.text.templates import Ids, Template


class Tokenizer(abc.ABC):
    """`tokenizer_files.read_tokenizer` gives one.

    Attributes:
        content: The bytes of a file from which it can be read again.
        suffix: What follows the records' prefix in that file's name.
        checksum: Tells its vocabulary from others.
        size: One more than its highest id.
        template: The special tokens around a text.
        classifier_templates: Those around the one text of a classifier, and around its two.
        remarks: What was assumed about its file.
        pads_with_unknown: Whether `pad_id` is also the id of the characters that it doesn't know.
    """

    content: bytes
    suffix: str
    checksum: int
    size: int
    template: Template
    classifier_templates: tuple[Template, Template]
    remarks: Sequence[str] = ()
    pads_with_unknown: bool = False
    _pad_id: int | None

    @abc.abstractmethod
    def bare_ids(self, texts: list[str]) -> Ids:
        """The texts' ids without any template. Other threads run meanwhile."""

    @abc.abstractmethod
    def decode(self, ids: Iterable[int]) -> str:
        """The text, without special tokens."""

    @abc.abstractmethod
    def id_of(self, token: str) -> int | None: ...

    @abc.abstractmethod
    def token_of(self, token_id: int) -> str: ...

    @abc.abstractmethod
    def special_tokens(self) -> list[str]: ...

    @property
    def end_id(self) -> int | None:
        return self.template.end_id

    @property
    def pad_id(self) -> int | None:
        """Its padding token, or else its end token, as is the custom with GPT-2."""
        return self.end_id if self._pad_id is None else self._pad_id

    def encode(self, texts: Iterable[str]) -> list[list[int]]:
        """Each text's ids, as the converter stores them."""
        return self.template.around(self.bare_ids(list(texts))).tolist()

    def end_with(self, token: str) -> None:
        """Makes `token` follow each text."""
        if (end_id := self.id_of(token)) is None:
            known = self.special_tokens()
            listed = f"Its special tokens begin with {', '.join(known[:8])}" if known else "Check its file."
            raise ValueError(
                f"--end_token={token} is no token of this tokenizer. {guess(token, known) or listed}"
            )
        if self.end_id is None:
            self._add_end(end_id)
        elif self.end_id != end_id:
            raise ValueError(
                f"This tokenizer already ends each text with {self.token_of(self.end_id)}. "
                f"Leave --end_token={token} out."
            )

    def _add_end(self, end_id: int) -> None:
        one, pair = (
            each if each.end_id is not None else each.ended(end_id) for each in self.classifier_templates
        )
        self.template, self.classifier_templates = self.template.ended(end_id), (one, pair)
