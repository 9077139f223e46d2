"""The task of learning topics from documents, as the registry describes it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from streamspec.core.options import FieldOptions, Option, declare_field, size_option
from streamspec.core.registry import Method, ReportSection, Task, resolve

WORDS_PANEL = "Splitting text into words"
TENSOR_TOPICS = "streamspec.topics.tensor:TensorTopics"


@dataclass(frozen=True, kw_only=True)
class TextOptions(FieldOptions):
    """Where a record has its document."""

    text: str = declare_field(
        "The text's column, or field such as post.body.",
        default="text",
        name="field",
        commands=("predict", "evaluate", "report"),
    )
    embedding: str | None = declare_field(
        "For --method embedding: the column of each text's vector.",
        name="embedding_field",
        commands=("predict", "evaluate", "report"),
    )


def _locate_encoder(option: str, name: str) -> str:
    """Open the encoder now, so that a wrong name is refused before any record is read."""
    module = resolve("streamspec.topics.embedding.encoder")
    located: str = module.locate(name)
    module.load_encoder(located)
    return located


def _read_words(option: str, path: Path) -> tuple[str, ...]:
    return tuple(path.read_text("utf-8-sig").split())


TOPICS = Task(
    help="Learn topics from documents, and print them.",
    noun="topic",
    methods={
        "anchor": Method("streamspec.topics.anchor:AnchorTopics"),
        "tensor": Method(TENSOR_TOPICS, {"prior": "dirichlet"}),
        "single": Method(TENSOR_TOPICS, {"prior": "single"}),
        "stable": Method(TENSOR_TOPICS, {"prior": "stable"}),
        "inverse_gaussian": Method(TENSOR_TOPICS, {"prior": "inverse_gaussian"}),
        "sparse": Method("streamspec.topics.sparse:SparseTopics"),
        "network": Method("streamspec.topics.network:NetworkTopics"),
        "persistent": Method("streamspec.topics.persistent.estimator:PersistentTopics"),
        "embedding": Method("streamspec.topics.embedding.estimator:EmbeddingTopics"),
        "nmf": Method("streamspec.topics.nmf.estimator:OnlineNMF"),
    },
    size=size_option("n_topics", "How many topics.", "--topics", "20"),
    settings=(
        Option(
            "seed_topic",
            "Keywords for a topic that must be found, such as Fees=fee,charge. Repeatable.",
            list[str] | None,
            metavar="[NAME=]WORDS",
        ),
        Option(
            "prior_parameter",
            "For tensor, stable and inverse_gaussian.",
            float,
            default_text="learnt",
        ),
        Option("solver", "For sparse and network.", Literal["admm", "cvxpy"], default_text="admm"),
        Option(
            "boundaries",
            "For persistent: where runs of tokens start.",
            Literal["auto", "pairs", "unknown"],
            default_text="auto",
        ),
        Option(
            "encoder",
            "For embedding: an ONNX model's folder, or a name such as Xenova/all-MiniLM-L6-v2.",
            str,
            convert=_locate_encoder,
        ),
        Option("l1", "For nmf: a penalty on sums.", float, default_text="0"),
        Option("l2", "For nmf: a penalty on squares.", float, default_text="0"),
        Option("max_vocabulary", "The most words to keep.", int, default_text="30000"),
        Option("sample_size", "The entries that the sample holds.", int, default_text="by k"),
        Option(
            "false_alarm_rate",
            "Under a half-life: alerts per record that chance may raise. 0 for no alerts.",
            float,
            default_text="5e-5",
        ),
    ),
    tokenizer_settings=(
        Option(
            "stop_words",
            "A UTF-8 file of more words to drop.",
            Path,
            panel=WORDS_PANEL,
            convert=_read_words,
        ),
        Option("min_length", "Drop shorter words.", int, default_text="2", panel=WORDS_PANEL),
        Option(
            "lowercase",
            "Ignore letter case.",
            bool,
            default_text="lowercase",
            panel=WORDS_PANEL,
            flags=("--lowercase/--keep-case",),
        ),
    ),
    field_options=TextOptions,
    fields="streamspec.records.documents:TextFields",
    question="streamspec.records.documents:TopicQuestion",
    answer="streamspec.topics.answers:TopicAnswer",
    description="streamspec.topics.answers:TopicDescription",
    example_question={"text": "My card was charged twice"},
    display="streamspec.cli.components:draw_topics",
    report=ReportSection(
        "streamspec.report.topics:section", shows_records=True, dates_records=True
    ),
    scorer="streamspec.evaluation.documents:start_scorer",
)
