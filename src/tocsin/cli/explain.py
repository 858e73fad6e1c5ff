"""`tocsin explain`, which tells what happened to a notification."""

from collections.abc import Iterable, Iterator
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

from tocsin.cli.display import print_troubles, quotation
from tocsin.cli.options import AsJson, LoadedConfig, print_json, to_second
from tocsin.cli.read_model import open_read_model
from tocsin.config import Config
from tocsin.connectors.clock import wall_time
from tocsin.connectors.health.surveys import ask_read_model
from tocsin.connectors.health.troubles import judge
from tocsin.connectors.sql.model import ReadModel
from tocsin.connectors.sql.stories import Search
from tocsin.connectors.sql.timelines import PENDING, Story, due_channels
from tocsin.connectors.sql.wire import as_json_value
from tocsin.health import survey
from tocsin.streams.errors import Invalid

_STYLES = {"delivered": "bold green", "pending": "bold", "skipped": "bold cyan"}


def explain(
    config: LoadedConfig,
    name: Annotated[
        str,
        typer.Argument(
            metavar="[NAME]",
            help="An id, address or phone, or a key, subject, type, tenant or message id.",
        ),
    ] = "",
    key: Annotated[str, typer.Option(help="Only those with this key.")] = "",
    subject: Annotated[str, typer.Option(help="Only those about this subject.")] = "",
    recipient: Annotated[str, typer.Option(help="Only those for this recipient.")] = "",
    type: Annotated[str, typer.Option(help="Only those of this type.")] = "",
    tenant: Annotated[str, typer.Option(help="Only those for this tenant.")] = "",
    limit: Annotated[int, typer.Option(min=1, max=1000, help="How many, from the newest.")] = 20,
    as_json: AsJson = False,
) -> None:
    """Tell what happened to a notification, and why. Exits 1 if none matches."""
    if not (name or key or subject or recipient or type or tenant):
        raise Invalid("name a key, a subject or a recipient, as in `tocsin explain comment-17`")
    search = Search(name, key, subject, recipient, type=type, tenant=tenant)
    with open_read_model(config) as model:
        found = model.stories.find(search, limit=limit, replies=True)
        print_stories(found.items[::-1], as_json=as_json)
        if not as_json:
            _print_obstacles(config, model, found.items)
    if found.next:
        typer.echo(f"These are the newest {limit}. For more, raise --limit.", err=True)
    if not found.items:
        typer.echo(
            "Nothing matches. Names must be whole, and a request shows here once intake and the "
            "projector have read it.",
            err=True,
        )
        raise typer.Exit(1)


def _print_obstacles(config: Config, model: ReadModel, stories: list[Story]) -> None:
    """Says what holds up the stories that are pending, or what may hide one that was not found."""
    if stories and not any(story.status == PENDING for story in stories):
        return
    now = wall_time()
    known = ask_read_model(model, config.kafka.partitions, now, config.kafka.common_retention_ms)
    health = judge(survey(config, now), known, now)
    if stories:
        roles = "scheduler", "projector", *due_channels(stories, now)
        print_troubles(health.holding_up(roles), "What is pending may be waiting behind this:")
    else:
        print_troubles(health.holding_up(["intake", "projector"]), "It may be waiting behind this:")


def print_stories(stories: Iterable[Story], *, as_json: bool) -> None:
    console = Console(soft_wrap=True)
    for number, story in enumerate(stories):
        if as_json:
            print_json(as_json_value(story))
        else:
            console.print(*[""] * bool(number), *_told(story), sep="\n")


def _told(story: Story) -> Iterator[Text]:
    why = ": ".join(filter(None, (story.reason, story.detail)))
    status = f"{story.status} ({why})" if why else story.status
    facts = (
        story.type,
        story.recipient and f"to {story.recipient} by {story.channel}",
        story.audience and f"to the audience {story.audience}",
        story.subject not in (None, story.key) and f"about {story.subject}",
        story.category not in (None, story.type) and f"in {story.category}",
        story.tenant and f"for {story.tenant}",
        story.producer not in (None, "default") and f"from {story.producer}",
    )
    yield Text.assemble(
        (story.key or "(no key)", "bold"),
        "".join(f"  {fact}" for fact in facts if fact) + "  ",
        (status, _STYLES.get(story.status, "bold yellow")),
    )
    for step in story.steps:
        until = f", until {to_second(step.until)}" if step.until else ""
        yield Text.assemble((f"  {to_second(step.at)}  ", "dim"), step.text, until)
        yield from map(Text, quotation(step.reply, indent=24))
