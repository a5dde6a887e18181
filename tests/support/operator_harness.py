"""Run the streaming job's operators without Flink, on in-memory fakes of its state."""

import json
from collections import defaultdict

import msgspec
import numpy as np

from farpoint.connectors.kafka.topic import Topic
from farpoint.engine.config.settings import Settings
from farpoint.operators.batching.event_time_chunk_builder import create_chunk_builder
from farpoint.operators.detection.changelog import Changelog
from farpoint.operators.model.events import Deadline, decode_event, encode_event
from farpoint.operators.model.state_compatibility import build_state_config
from farpoint.operators.model.streaming_config import StreamingJobConfig
from support.message_schemas import infer_message_schema

DEFAULT_SETTINGS = {"radius": 1.0, "k": 2, "window": 8, "slide": 3}


class FakeListState(list):
    written_bytes = 0
    get = list.copy

    def add(self, entry):
        self.written_bytes += len(entry)
        self.append(entry)

    def update(self, entries):
        self.written_bytes += sum(map(len, entries))
        self[:] = entries


class FakeMapState(dict):
    get = dict.__getitem__
    remove = dict.__delitem__

    def put(self, key, value):
        self[key] = bytes(bytearray(value))  # a copy without the encoder's unused capacity


def make_message(partition, offset, timestamp, x=0.0, key=b"a"):
    return partition, offset, timestamp, key, json.dumps({"x": x}).encode()


def _get_source_id(output):
    return output["source"]["partition"], output["source"]["offset"]


class OperatorHarness:
    """A chunk builder and its buckets. Messages are (partition, offset, timestamp, key, value).

    `results` collects the decoded results, and `rejected` the ((partition, offset), reason) of each
    rejected message.
    """

    def __init__(self, partition_count, bucket_count=1, **config_overrides):
        self.config = StreamingJobConfig(
            source=Topic("unused:1", "in"),
            partition_count=partition_count,
            schema=infer_message_schema([b'{"x": 1}'], None, "@key"),
            settings=Settings(**DEFAULT_SETTINGS),
            emit="outliers",
            bucket_count=bucket_count,
        )
        self.states = [(FakeListState(), FakeMapState()) for _ in range(bucket_count)]
        self.results, self.rejected, self._control_messages = [], [], []
        self.restart(**config_overrides)

    @property
    def reports_by_key(self):
        """Each key's list of (position, cause, (partition, offset))."""
        reports = defaultdict(list)
        for result in self.results:
            report = result["position"], result["cause"], _get_source_id(result)
            reports[result["key"]].append(report)
        return reports

    @property
    def stored_bytes(self):
        return sum(
            sum(map(len, [*list_state, *spill_state.values()]))
            for list_state, spill_state in self.states
        )

    def restart(self, **config_overrides):
        """Restore every bucket from its state, with these fields of the configuration replaced."""
        config = msgspec.structs.replace(self.config, **config_overrides)
        self.changelogs = [
            Changelog(
                self._build_state_config(config, index), *state, accept_loss=config.accept_loss
            )
            for index, state in enumerate(self.states)
        ]
        self.config, self.chunk_builder = config, create_chunk_builder(config)

    def apply_control_message(self, control_message):
        self._control_messages.append(control_message)
        for index, changelog in enumerate(self.changelogs):
            changelog.change_config(self._build_state_config(self.config, index))

    def send(self, messages):
        """Process `messages` as one batch."""
        *int_columns, keys, values = zip(*messages, strict=True)
        chunks, rejects = self.chunk_builder.build_chunks(values, keys, *map(np.array, int_columns))
        self.rejected += [(messages[row][:2], reason) for (row,), reason in rejects]
        self._process_events(chunks)

    def broadcast_event(self, event):
        self._process_events([event] * len(self.changelogs))

    def broadcast_deadline(self, last_offsets):
        """Simulate the idle timeout, with `last_offsets` as the end of the topic."""
        self.broadcast_event(Deadline(self.changelogs[0].bucket.merger.max_sort_key, last_offsets))

    def get_metric(self, name):
        """Return the sum of a metric over all buckets."""
        for changelog in self.changelogs:
            changelog.bucket.refresh_warming_key_count()
        return sum(getattr(changelog.bucket.metrics, name) for changelog in self.changelogs)

    def _build_state_config(self, config: StreamingJobConfig, bucket_index):
        if config.queries is None:
            return build_state_config(config, bucket_index, None)
        registry = config.create_query_registry()
        for control_message in self._control_messages:
            registry.apply_message(control_message)
        return build_state_config(config, bucket_index, registry.queries)

    def _process_events(self, events):
        for changelog, event in zip(self.changelogs, events, strict=True):
            encoded = encode_event(event)
            for key, value in changelog.append_event(decode_event(encoded), encoded):
                self.results.append(json.loads(value))
                assert self.results[-1]["key"] == key
