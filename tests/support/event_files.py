"""Event files that TensorBoard's own protocol buffers and record writer produce."""

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter


def make_scalar(tag, number):
    return Summary.Value(tag=tag, simple_value=number)


def write_events(directory, summaries, start_time=1000.0, step_seconds=0.001):
    """Write an event for each (step, summary values) pair, and return the file."""
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"events.out.tfevents.{start_time}.host"
    with path.open("wb") as file:
        writer = RecordWriter(file)
        writer.write(Event(wall_time=start_time, file_version="brain.Event:2").SerializeToString())
        for index, (step, values) in enumerate(summaries, start=1):
            event = Event(
                wall_time=start_time + index * step_seconds, step=step, summary=Summary(value=values)
            )
            writer.write(event.SerializeToString())
    return path


def write_scalars(directory, points, tag="loss", **options):
    """Write one scalar's (step, value) pairs, and return the file."""
    return write_events(directory, [(step, [make_scalar(tag, number)]) for step, number in points], **options)


def list_points(series):
    return [*zip(series.steps.tolist(), series.values.tolist(), strict=True)]
