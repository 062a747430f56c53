"""Lets BERT's sentence prediction read our converters' records, which are not padded as its own are."""

from official.core.config_definitions import DataConfig
from official.nlp.data.sentence_prediction_dataloader import SentencePredictionDataConfig

from official_inputs.garden.reading import source_of
from official_inputs.parsers.sample import SampleKeys
from official_inputs.tokens.text_records import STAMP_KEY

_PARSER = "text_classification"


def choose_parser(config: DataConfig) -> None:
    """Names our parser in `config`, if the records are ours and it names none."""
    is_open = isinstance(config, SentencePredictionDataConfig) and not config.parser_name
    if is_open and STAMP_KEY in SampleKeys(source_of(config)._sample()).kinds:
        config.parser_name = _PARSER


def options_of(config: DataConfig) -> dict[str, int | str]:
    """What the task's own fields say to that parser, unless `params` does."""
    if config.parser_name != _PARSER or not isinstance(config, SentencePredictionDataConfig):
        return {}
    return {"max_seq_length": config.seq_length, "label_field": config.label_field}
