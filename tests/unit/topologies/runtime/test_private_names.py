"""The names in Faust and aiokafka that the runtime relies on, and that an upgrade may remove."""

import ast
import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest

from tocsin.topologies import runtime

PRIVATE = {
    "faust:App": ["_on_partitions_revoked", "_on_partitions_assigned", "_new_transport"],
    "faust.assignor.partition_assignor:PartitionAssignor": [
        "_assignment",
        "_get_client_metadata",
        "_protocol_assignments",
        "_update_member_urls",
    ],
    "faust.tables.manager:TableManager": ["_tables_registered"],
    "faust.transport.drivers.aiokafka:Consumer": ["_new_consumer_thread"],
    "faust.transport.drivers.aiokafka:AIOKafkaConsumerThread": [
        "_consumer",
        "_create_worker_consumer",
    ],
    "aiokafka:AIOKafkaConsumer": ["_client", "_coordinator", "_fetcher"],
    "aiokafka.conn:AIOKafkaConnection": ["_writer"],
    "aiokafka.consumer.fetcher:PartitionRecords": ["_consumer_record"],
}
UNDOCUMENTED = {
    "faust:App": ["on_first_start", "on_init_dependencies", "on_rebalance_start"],
    "faust.stores.rocksdb:Store": ["partition_path", "rocksdb_options"],
    "faust.stores.rocksdb:RocksDBOptions": ["as_options", "open"],
    "faust.transport.drivers.aiokafka:AIOKafkaConsumerThread": ["call_thread"],
    "aiokafka.consumer.fetcher:PartitionRecords": ["next_fetch_offset"],
    "aiokafka.protocol.api:Request": ["build"],
    "aiokafka.consumer.fetcher:Fetcher": ["close", "error_future"],
    "aiokafka.consumer.group_coordinator:GroupCoordinator": ["check_errors", "request_rejoin"],
}
NAMES = [(at, name) for each in (PRIVATE, UNDOCUMENTED) for at in each for name in each[at]]


def attributes(source):
    return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Attribute)]


@pytest.mark.parametrize(("place", "name"), NAMES)
def test_the_name_is_still_there(place, name):
    module, _, kind = place.partition(":")
    owner = getattr(import_module(module), kind)
    if not hasattr(owner, name):
        used = attributes(inspect.getsource(owner))
        assert name in {node.attr for node in used if isinstance(node.ctx, ast.Store)}


def test_every_private_attribute_that_the_runtime_reaches_for_is_listed():
    reached = {
        node.attr
        for file in Path(runtime.__file__).parent.glob("*.py")
        for node in attributes(file.read_text())
        if re.match("_[a-z]", node.attr) and ast.unparse(node.value) != "self"
    }
    assert reached - {name for _, name in NAMES} == {"_replace"}  # a named tuple's, and public


def test_so_is_every_one_that_it_inherits_or_overrides():
    inherited = set()
    for file in Path(runtime.__file__).parent.glob("*.py"):
        module = import_module(f"{runtime.__name__}.{file.stem}")
        for node in ast.parse(file.read_text()).body:
            if isinstance(node, ast.ClassDef):
                bases = getattr(module, node.name).__mro__
                theirs = [base for base in bases if base.__module__.startswith(("faust", "mode"))]
                known = {name for base in theirs for name in vars(base)}
                known |= {a.attr for base in theirs for a in attributes(inspect.getsource(base))}
                inherited |= known & set(re.findall(r"\b_[a-z]\w*", ast.unparse(node)))
    assert "_assignment" in inherited
    assert inherited <= {name for _, name in NAMES}
