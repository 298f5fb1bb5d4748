"""The topics of ROS 1 and ROS 2 bags and of MCAP files, as `rosbags` decodes them."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hitl_gym.logs.formats.columns import picked
from hitl_gym.logs.formats.header import LABELS, MissingColumn, Wanted, listed, loosely
from hitl_gym.logs.formats.numbers import Rows, Table, check_size
from hitl_gym.support.extras import require

Route = tuple[str | int, ...]  # attributes and indices, from a message to one of its fields
_LONGEST = 64  # elements; a longer array is read only if it is named
_TRANSFORMS = "tf2_msgs/msg/TFMessage", "tf/msg/tfMessage"
_IDENTITIES = ("name", "joint_names", "child_frame_id")  # these say what the numbers are of


def read_bag(path: Path, wanted: Wanted) -> tuple[list[Table], list[str]]:
    """The topics that hold wanted columns, and a description of each topic for messages."""
    highlevel, typesys = (require(f"rosbags.{part}", "ros") for part in ("highlevel", "typesys"))
    with _blaming(path):
        # Later releases write each type's definition into the bag, and have changed some.
        standard = (
            typesys.get_typestore(typesys.Stores.ROS2_HUMBLE) if path.suffix != ".bag" else None
        )
        reader = highlevel.AnyReader([path], default_typestore=standard)
        reader.open()
    try:
        bag = _Bag(path, reader, wanted)
        return [table for topic in bag.topics if (table := bag.table(topic))], bag.described
    finally:
        reader.close()


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # each decompressor and storage under rosbags raises its own
        raise ValueError(
            f"{path} is damaged, cut short or no ROS bag ({str(error) or repr(error):.200}); "
            "`rosbag reindex`, `ros2 bag reindex` or `mcap recover` may mend it"
        ) from error


class _Bag:
    def __init__(self, path: Path, reader: Any, wanted: Wanted) -> None:
        self.path, self.reader, self.wanted = path, reader, wanted
        self.described: list[str] = []
        self._info = reader.topics
        self._spelt = [
            _path(spelling[0] if isinstance(spelling, tuple) else spelling)
            for name in wanted.needed
            if name != "t" and (spelling := wanted.spellings.get(name, name))
        ]
        # A transform's topic interleaves frames, each of which is a topic of its own here.
        self._frames: dict[str, list[tuple[int, Any]]] = {}
        for topic, info in self._info.items():
            if info.msgtype in _TRANSFORMS and (self._is_named(topic) or wanted.functions):
                for time, message in self._messages(topic):
                    for each in message.transforms:
                        frame = f"{topic}.{each.child_frame_id.lstrip('/')}"
                        self._frames.setdefault(frame, []).append((time, each))
        self.topics = [*self._info, *self._frames]
        stems = tuple(_path(topic) for topic in self.topics)
        self._all_named = all(spelling.startswith(stems) for spelling in self._spelt)

    def _is_named(self, topic: str) -> bool:
        return any(spelling.startswith(_path(topic)) for spelling in self._spelt)

    def _messages(self, topic: str) -> Iterator[tuple[int, Any]]:
        if topic in self._frames:
            yield from self._frames[topic]
            return
        with _blaming(self.path):
            for connection, time, data in self.reader.messages(self._info[topic].connections):
                yield time, self.reader.deserialize(data, connection.msgtype)

    def table(self, topic: str) -> Table | None:
        """None unless the topic is needed, which its name or its first message shows."""
        if info := self._info.get(topic):
            if info.msgtype in _TRANSFORMS or (self._all_named and not self._is_named(topic)):
                return self._passed(topic, str(info.msgtype))
            if info.msgtype not in self.reader.typestore.fielddefs:
                return self._passed(topic, f"the bag does not define its type, {info.msgtype}")
        if (first := next(self._messages(topic), None)) is None:
            return self._passed(topic, "no messages")
        fields = dict(_fields(first[1]))
        wanted = self.wanted.in_topic(topic)
        self.described.append(f"{topic} ({listed([_spelt(route) for route in fields])})")
        try:
            trial = self._read(topic, fields, wanted, iter([first]))
            if not {*trial.columns} & {*wanted.numeric, *wanted.context} - {"t", *LABELS}:
                return None
        except MissingColumn:
            return None
        except ValueError:  # one message may be too few for a function
            pass
        return self._read(topic, fields, wanted, self._messages(topic))

    def _passed(self, topic: str, remark: str) -> Any:
        self.described.append(f"{topic} ({remark})")

    def _read(
        self, topic: str, fields: dict[Route, Any], wanted: Wanted, messages: Iterator[Any]
    ) -> Table:
        where, routes = f"{self.path}, topic {topic}", list(fields)
        # The time of arrival is last, under a name that no field can have.
        match = wanted.locate([*map(_spelt, routes), "%time"], where)
        named = {cell.column for pick in match.picks.values() for cell in pick}
        small = {k for k, value in enumerate(fields.values()) if np.size(value) <= _LONGEST}
        cells: dict[int, list[Any]] = {
            k: [] for k in range(len(routes)) if k in named or (wanted.functions and k in small)
        }
        identities = {key: fields[key,] for key in _IDENTITIES if (key,) in fields}
        if topic in self._info:
            check_size(self._info[topic].msgcount, len(cells), where)
        times = []
        for time, message in messages:
            times.append(time)
            for index, column in cells.items():
                column.append(_follow(message, routes[index]))
            for key, value in identities.items():
                if getattr(message, key) != value:
                    raise ValueError(
                        f"{where} mixes messages whose {key} is {value!r:.80} and "
                        f"{getattr(message, key)!r:.80}; filter the bag to one kind"
                    )
        raw = {index: pa.array(column) for index, column in cells.items()}
        # Beside a message's own stamp, times must count from the same zero.
        zero = 0 if "t" in wanted.needed else self.reader.start_time // 10**9 * 10**9
        raw[len(routes)] = pa.array((np.array(times) - zero) / 1e9)
        full = match._replace(header=[f"{topic}.{name}" for name in match.header], others={})
        table = picked(raw, full, wanted, Rows(where, 1), ".")
        arrival = raw[len(routes)]
        if "t" in wanted.needed and table.columns.get("t", arrival) is not arrival:
            return table
        return dataclasses.replace(table, columns=table.columns | {"t": arrival}, in_seconds=True)


def _path(name: str) -> str:
    """A topic or a field, spelt so that a field's begins with its topic's."""
    return loosely(name).lstrip(".") + "."


def _fields(value: Any, route: Route = ()) -> Iterator[tuple[Route, Any]]:
    """The numbers, words and vectors in a message."""
    if dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            if field.default is dataclasses.MISSING:  # the others are constants
                yield from _fields(getattr(value, field.name), (*route, field.name))
    elif isinstance(value, list) and value and dataclasses.is_dataclass(value[0]):
        for index, item in enumerate(value[:_LONGEST]):
            yield from _fields(item, (*route, index))
    else:
        yield route, value


def _spelt(route: Route) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in route)[1:]


def _follow(value: Any, route: Route) -> Any:
    for step in route:
        if isinstance(step, int) and step >= len(value):
            return None
        value = value[step] if isinstance(step, int) else getattr(value, step)
    return value
