"""Writes records.json and order.desc with encoders that share no code with oncesink.

    pip install fastavro protobuf grpcio-tools googleapis-common-protos
    python generate.py
"""
import base64
import datetime as dt
import io
import json
import os
import sys
import tempfile
import uuid
from decimal import Decimal, getcontext

import fastavro
import grpc_tools
from google.type import date_pb2
from grpc_tools import protoc

os.chdir(os.path.dirname(os.path.abspath(__file__)))
sys.dont_write_bytecode = True
getcontext().prec = 50
records = {}


def avro(name, record):
    out = io.BytesIO()
    fastavro.schemaless_writer(out, fastavro.schema.load_schema("order.avsc"), record)
    records[name] = out.getvalue()


order = dict(
    id=2**53 + 1, paid=True, weight=0.1, ratio=1e-7, note="設備 😀", blob=b"\x00\xff", state="SENT",
    price=Decimal("1234567890123456789012345678901234.5678"), tax=Decimal("-0.05"),
    token=uuid.UUID("6f9619ff-8b86-d011-b42d-00c04fc964ff"), day=dt.date(2024, 3, 1),
    opens=dt.time(8, 30, 0, 250000), closes=dt.time(23, 59, 59, 999999),
    at=dt.datetime(2026, 3, 1, 5, 30, 0, 123000, dt.timezone.utc),
    exactly=dt.datetime(1969, 12, 31, 23, 59, 59, 999999, dt.timezone.utc),
    wall=dt.datetime(2026, 3, 1, 0, 0, 0, 1), grid=[[1, None], [], [-3]], states={"a": "NEW"},
    part={"sku": "s1", "next": {"sku": "s2", "next": None}},
)
avro("avro full", order)
avro("avro sparse", order | dict(
    id=-2**63, weight=float("-inf"), ratio=float("nan"), note=None, blob=b"", price=Decimal("-9999999999999999999999.0001"),
    tax=Decimal(0), day=dt.date(1, 1, 1), grid=[], states={}, part=None))

with tempfile.TemporaryDirectory() as out:
    includes = [".", "..", os.path.join(grpc_tools.__path__[0], "_proto"), os.path.join(os.path.dirname(date_pb2.__file__), "../..")]
    flags = ["protoc"] + ["-I" + os.path.normpath(path) for path in includes]
    assert protoc.main(flags + ["--python_out=" + out, "order.proto", "confluent/type/decimal.proto"]) == 0
    assert protoc.main(flags + ["--include_imports", "--descriptor_set_out=order.desc", "order.proto"]) == 0
    sys.path.insert(0, out)
    from order_pb2 import Order

full = Order(
    id=-1, big=2**64 - 1, paid=True, name="Zürich", count=7, state=Order.SENT, steps=[-1, 300],
    parts={-4: dict(sku="s1", next=dict(sku="s2"))}, email="a@example.com",
    at=dt.datetime(1969, 12, 31, 23, 59, 59, 500000), took=-dt.timedelta(hours=25, seconds=1.5), wrapped=dict(value=9),
    day=dict(year=2024, month=2, day=29), opens=dict(hours=8, minutes=30, nanos=1000),
    meeting=dict(year=2026, month=3, day=1, hours=5, minutes=30, utc_offset=dict(seconds=19800)),
    rate=dict(value="0.10"), price=dict(value=(-12345).to_bytes(2, "big", signed=True), scale=2),
)
full.extra.update({"list": [1.5, None, "x", {"yes": True}]})
records["protobuf full"] = full.SerializeToString()
records["protobuf zeros"] = Order(count=0, phone=0, wrapped={}, at={}, state=7).SerializeToString()
records["protobuf zoned"] = Order(meeting=dict(year=2026, month=7, day=1, hours=12, time_zone=dict(id="Europe/Zurich"))).SerializeToString()
records["protobuf part"] = Order.Part(sku="s1").SerializeToString()

with open("records.json", "w") as file:
    json.dump({name: base64.b64encode(data).decode() for name, data in records.items()}, file, indent=2)
    file.write("\n")
