"""The names of the files that converters write beside records."""

INFO_SUFFIX = "_info.json"


class Suffix:
    """How the names of the files beside a set's records end."""

    CLASSES = "_classes.txt"
    LABEL_MAP = "_label_map.pbtxt"
    MASK_VALUES = "_mask_values.csv"
    SCHEMA = "_schema.json"
    VOCABULARY = "_vocabulary.json"
    SENTENCE_PIECE = ".model"
    TOKENIZER = "_tokenizer.json"
    ALL = (CLASSES, LABEL_MAP, MASK_VALUES, SCHEMA, VOCABULARY, SENTENCE_PIECE, TOKENIZER)
