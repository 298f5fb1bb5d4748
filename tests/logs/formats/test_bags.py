import sqlite3
from contextlib import closing

import numpy as np
import pytest

import hitl_gym as hg

pytest.importorskip("rosbags")

from rosbags import rosbag1, rosbag2
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

COLUMNS = {"x": "/pose.pose.position.x", "u": "/joy.axes[1]"}
START = 1_700_000_000 * 10**9


def messages(store, steps, ros1):
    def make(kind, *values, **fields):
        return store.types[kind.replace("/", "/msg/")](*values, **fields)

    for k, (_, x, u) in enumerate(steps.to_numpy()):
        time = START + k * 10**8
        stamp = make("builtin_interfaces/Time", *divmod(time, 10**9))
        header = make("std_msgs/Header", *[k] * ros1, stamp, "map")
        turn = make("geometry_msgs/Quaternion", 0, 0, np.sin(x / 2), np.cos(x / 2))
        pose = make("geometry_msgs/Pose", make("geometry_msgs/Point", x, 0, 0), turn)
        yield "/pose", time, make("geometry_msgs/PoseStamped", header, pose)
        for child, place in (("wheel", 7.0), ("base", x)):
            move = make("geometry_msgs/Transform", make("geometry_msgs/Vector3", place, 0, 0), turn)
            each = make("geometry_msgs/TransformStamped", header, child, move)
            yield "/tf", time, make("tf2_msgs/TFMessage", [each])
        joints = make("sensor_msgs/JointState", header, ["ab"[k % 2]], *[np.array([x])] * 3)
        yield "/joints", time, joints
        image = make("sensor_msgs/CompressedImage", header, "png", np.zeros(999, np.uint8))
        yield "/camera", time, image
        if not ros1:
            kind = store.types["sensor_msgs/msg/Range"]
            fields = len(store.fielddefs[kind.__msgtype__][1])
            yield "/sonar", time, kind(header, 0, *[x] * (fields - 2))
        joy = make("sensor_msgs/Joy", header, np.float32([0, u]), np.int32([1]))
        yield "/joy", time + 13 * 10**6, joy


def record(path, steps, storage="SQLITE3", release=Stores.LATEST):
    ros1 = path.suffix == ".bag"
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else release)
    if ros1:
        definition = "geometry_msgs/TransformStamped[] transforms"
        store.register(get_types_from_msg(definition, "tf2_msgs/msg/TFMessage"))
        writer = rosbag1.Writer(path)
    else:
        writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage])
    serialize, connections = store.serialize_ros1 if ros1 else store.serialize_cdr, {}
    with writer:
        writer.add_connection("/silent", "std_msgs/msg/Float64", typestore=store)
        for topic, time, message in messages(store, steps, ros1):
            if topic not in connections:
                connections[topic] = writer.add_connection(
                    topic, message.__msgtype__, typestore=store
                )
            writer.write(connections[topic], time, serialize(message, message.__msgtype__))
    return path


@pytest.fixture(params=["ROS 1", "SQLITE3", "MCAP"])
def bag(request, steps, tmp_path):
    if request.param == "ROS 1":
        return record(tmp_path / "run.bag", steps)
    folder = record(tmp_path / "run", steps, request.param)
    return next(folder.glob("*.mcap"), folder)


def test_a_bag_is_read_without_its_images(bag, gives_steps, monkeypatch):
    kinds, deserialize = set(), AnyReader.deserialize
    monkeypatch.setattr(
        AnyReader, "deserialize", lambda *call: kinds.add(call[2]) or deserialize(*call)
    )
    gives_steps(bag, columns=COLUMNS)
    assert kinds == {"geometry_msgs/msg/PoseStamped", "sensor_msgs/msg/Joy"}


def test_a_damaged_bag_is_named(bag, integrator):
    file = next(bag.glob("*.db3")) if bag.is_dir() else bag
    file.write_bytes(file.read_bytes()[:9000])
    with pytest.raises(ValueError, match=f"{bag.name} is damaged"):
        hg.read_logs(bag, integrator, columns=COLUMNS)


def test_each_way_to_name_a_field_gives_the_same_logs(steps, gives_steps, tmp_path):
    bag = record(tmp_path / "run.bag", steps)
    for columns in (
        {"x": "/pose/pose/orientation", "u": "axes[1]"},
        {"x": "/tf.base.transform.translation.x"},
        {"x": lambda table: np.gradient(table["/pose.pose.position.x"]) * 0 + steps.x},
        {"t": ("header.stamp.sec", "header.stamp.nanosec")},
    ):
        gives_steps(bag, columns=COLUMNS | columns)


def test_a_bag_that_defines_no_types_has_those_of_humble(steps, gives_steps, tmp_path):
    bag = record(tmp_path / "run", steps, release=Stores.ROS2_HUMBLE)
    with closing(sqlite3.connect(next(bag.glob("*.db3")))) as database, database:
        database.execute("DROP TABLE message_definitions")
        database.execute("UPDATE schema SET schema_version = 3")
    gives_steps(bag, columns=COLUMNS)
    gives_steps(bag, columns=COLUMNS | {"x": "/sonar.range"})


def test_a_folder_of_bags_is_many_trials(steps, gives_steps, tmp_path):
    record(tmp_path / "a.bag", steps)
    record(tmp_path / "b", steps)
    assert gives_steps(tmp_path, trials=2, columns=COLUMNS).trials.tolist() == ["a", "b"]


def test_a_topic_that_is_missing_empty_or_mixed_is_named(steps, integrator, tmp_path):
    bag = record(tmp_path / "run.bag", steps)
    for column, message in {
        "/odom.x": r"run\.bag has no column '/odom\.x'.*/pose \('header",
        "/pose.position.x": r"it has /pose \(.*'pose\.position\.x'",
        "/silent.data": r"/silent \(no messages\)",
        "/joints.position[0]": r"/joints mixes messages whose name is \['a'\] and \['b'\]",
    }.items():
        with pytest.raises(ValueError, match=message):
            hg.read_logs(bag, integrator, columns=COLUMNS | {"x": column})
