# Records that trip Kafka-to-Postgres sinks, each with its right result. The inputs are made up.
#   setup    SQL that makes the table t (or the table named in `table`)
#   route    further lines of the route in the config
#   records  in order. A string is a value and null a tombstone, on partition 0 with the Kafka key "k<position>".
#            A map gives value, key or key_hex, headers, partition and at (seconds after a fixed time).
#   want     every row of the table, as SQL VALUES over all its columns (or those named in `columns`)
#   dead     positions, from 0, of the records that become dead letters
#   blames   the column that each dead letter names, where the case checks it
# Every case gives the same result with Redis up or down, at any batch size, when run twice, and after a replay.

- name: first record of a key wins
  setup: create table t(id text primary key, v text)
  records: ['{"id":"a","v":"1"}', '{"id":"a","v":"2"}', '{"id":"b","v":"3"}']
  want: ('a','1'), ('b','3')

- name: a rejected first record does not use up its key
  setup: create table t(id text primary key, v int check (v > 0))
  records: ['{"id":"a","v":-1}', '{"id":"a","v":2}', '{"id":"a","v":3}']
  want: ('a',2)
  dead: [0]

- name: a duplicate is a duplicate even where Postgres would reject it
  setup: create table t(id text primary key, v int check (v > 0))
  records: ['{"id":"a","v":2}', '{"id":"a","v":-1}']
  want: ('a',2)

- name: a bad record leaves its neighbours alone
  setup: create table t(id text primary key, v varchar(2))
  records: ['{"id":"a","v":"ok"}', '{"id":"b","v":"long"}', '{"id":"c","v":', 'plain words', '{"id":"d","v":"ok"}']
  want: ('a','ok'), ('d','ok')
  dead: [1, 2, 3]

- name: a clash on another unique index is no duplicate
  setup: create table t(id text primary key, v text unique)
  route: ['key: [id]']
  records: ['{"id":"b","v":"x"}', '{"id":"a","v":"x"}']
  want: ('b','x')
  dead: [1]

- name: a null or absent key part is rejected
  setup: create table t(a text, b text, unique (a, b))
  records: ['{"a":"x","b":null}', '{"a":"x"}', '{"a":"x","b":""}']
  want: ('x','')
  dead: [0, 1]

- name: a default does not stand in for an absent key
  setup: create table t(id uuid primary key default gen_random_uuid(), v int)
  route: ['key: [id]']
  records: ['{"v":1}', '{"id":"00000000-0000-0000-0000-000000000001","v":2}']
  want: ('00000000-0000-0000-0000-000000000001',2)
  dead: [0]

- name: parts of a composite key do not run together
  setup: create table t(a text, b text, primary key (a, b))
  records: ['{"a":"1","b":"23"}', '{"a":"12","b":"3"}', '{"a":"x:y","b":"z"}', '{"a":"x","b":"y:z"}']
  want: ('1','23'), ('12','3'), ('x:y','z'), ('x','y:z')

- name: one sign-in a user a day, in the route's time zone
  setup: create table t(user_id int, sign_id int, sign_day date, unique (user_id, sign_id, sign_day))
  route: ['time_zone: Asia/Shanghai', 'columns: {sign_day: value.sign_time}']
  records:
    - '{"user_id":1,"sign_id":7,"sign_time":"2026-03-01T01:00:00Z"}'
    - '{"user_id":1,"sign_id":7,"sign_time":"2026-03-01T15:59:59Z"}'
    - '{"user_id":1,"sign_id":7,"sign_time":"2026-03-01T16:00:00Z"}'
  want: (1,7,'2026-03-01'), (1,7,'2026-03-02')

- name: the same, from epoch seconds
  setup: create table t(user_id int, sign_day date, primary key (user_id, sign_day))
  route: ['time_zone: Asia/Shanghai', 'columns: {sign_day: {from: value.sign_time, epoch: s}}']
  records: ['{"user_id":1,"sign_time":1772323200}', '{"user_id":1,"sign_time":1772380799}', '{"user_id":1,"sign_time":1772380800}']
  want: (1,'2026-03-01'), (1,'2026-03-02')

- name: a key is never cut to fit
  setup: create table t(id varchar(3) primary key)
  records: ['{"id":"abcd"}', '{"id":"abce"}', '{"id":"abc"}']
  want: ('abc')
  dead: [0, 1]

- name: a key is never rounded to fit
  setup: create table t(id numeric(4,1) primary key)
  records: ['{"id":1.11}', '{"id":1.12}', '{"id":1.10}']
  want: (1.1)
  dead: [0, 1]

- name: spellings of one uuid are one key
  setup: create table t(id uuid primary key, v int)
  records: ['{"id":"6F9619FF-8B86-D011-B42D-00C04FC964FF","v":1}', '{"id":"6f9619ff8b86d011b42d00c04fc964ff","v":2}']
  want: ('6f9619ff-8b86-d011-b42d-00c04fc964ff',1)

- name: numbers keep every digit
  setup: create table t(id bigint primary key, v numeric)
  records: ['{"id":9007199254740992,"v":0.123456789012345678901}', '{"id":9007199254740993,"v":123456789012345678901}', '{"id":3,"v":-1.5e-3}']
  want: (9007199254740992,0.123456789012345678901), (9007199254740993,123456789012345678901), (3,-0.0015)

- name: values typed loosely, as producers send them
  setup: create table t(id text primary key, n int, price numeric(8,2), ok boolean)
  records: ['{"id":17,"n":"42","price":"19.90","ok":"true"}', '{"id":"b","n":3.0,"price":0.30000000000000004,"ok":0}', '{"id":"c","n":3.5}']
  want: ('17',42,19.90,true), ('b',3,0.30,false)
  dead: [2]

- name: NUL and lone surrogates are rejected, never cleaned
  setup: create table t(id text primary key, v jsonb)
  records: ['{"id":"k\u0000"}', '{"id":"k"}', '{"id":"\ud800"}', '{"id":"a","v":{"s":"\u0000"}}', '{"id":"b","v":{"s":"\\u0000 \ud83d\ude00 設備"}}']
  want: |-
    ('k',null), ('b','{"s":"\\u0000 😀 設備"}')
  dead: [0, 2, 3]

- name: absent takes the default and null stays null
  setup: create table t(id text primary key, v text default 'd')
  records: ['{"id":"a"}', '{"id":"b","v":"x"}', '{"id":"c","v":null}']
  want: ('a','d'), ('b','x'), ('c',null)

- name: generated columns are left to Postgres
  setup: create table t(n bigint generated always as identity primary key, id text unique, v int, twice int generated always as (v * 2) stored)
  columns: id, v, twice
  records: ['{"id":"a","v":2,"n":99,"twice":0}', '{"id":"a","v":3}']
  want: ('a',2,4)

- name: times in their usual spellings
  setup: create table t(id int primary key, at timestamptz, wall timestamp)
  records:
    - '{"id":1,"at":"2026-03-01T05:30:00+05:30","wall":"2026-03-01T05:30:00+05:30"}'
    - '{"id":2,"at":"2026-03-01 00:00:00","wall":"2026-03-01T00:00:00.000001"}'
    - '{"id":3,"at":"2026-03-01T08:00:00.250+0800"}'
    - '{"id":4,"at":"-infinity"}'
    - '{"id":5,"at":"03/01/2026"}'
    - '{"id":6,"at":1772323200}'
  want: (1,'2026-03-01 00:00Z','2026-03-01 00:00'), (2,'2026-03-01 00:00Z','2026-03-01 00:00:00.000001'), (3,'2026-03-01 00:00:00.25Z',null), (4,'-infinity',null)
  dead: [4, 5]

- name: an epoch in a declared unit
  setup: create table t(id int primary key, at timestamptz)
  route: ['columns: {at: {from: value.ts, epoch: us}}']
  records: ['{"id":1,"ts":1700000000012345}', '{"id":2,"ts":-1}']
  want: (1,'2023-11-14 22:13:20.012345Z'), (2,'1969-12-31 23:59:59.999999Z')

- name: arrays, enums, domains and addresses
  setup: create type mood as enum ('ok','sad'); create domain code as varchar(3); create table t(id int primary key, tags text[], m mood, c code, ip inet)
  records: ['{"id":1,"tags":["a,b",null,"q\"r"],"m":"ok","c":"abc","ip":"127.0.0.1"}', '{"id":2,"tags":[]}', '{"id":3,"m":"glad"}', '{"id":4,"c":"abcd"}']
  want: (1,array['a,b',null,'q"r'],'ok','abc','127.0.0.1'), (2,'{}',null,null,null)
  dead: [2, 3]

- name: quoted and reserved names
  table: '"Order"'
  setup: create table "Order"(id text primary key, "userId" text, "select" text, "a""b" text)
  records: ['{"id":"a","userId":"u","select":"x''); drop table t; --","a\"b":"q"}']
  want: ('a','u','x''); drop table t; --','q')

- name: field names match across case and separators, and an exact name wins
  setup: create table t(order_id int primary key, user_name text)
  records: ['{"orderId":1,"UserName":"a"}', '{"ORDER_ID":2,"userName":"no","user_name":"b"}', '{"order-id":3,"userName":"x","UserName":"y"}']
  want: (1,'a'), (2,'b')
  dead: [2]

- name: nested fields, the whole value and Kafka's own fields
  setup: create table t(id text primary key, city text, first_sku text, body jsonb, at_offset bigint)
  route: ['columns: {id: key, city: value.address.city, first_sku: "value.items[0].sku", body: value, at_offset: kafka.offset}']
  records: ['{"address":{"city":"Zürich"},"items":[{"sku":"s1"}]}', '{"address":null}']
  want: |-
    ('k0','Zürich','s1','{"address":{"city":"Zürich"},"items":[{"sku":"s1"}]}',0), ('k1',null,null,'{"address":null}',1)

- name: a tombstone is skipped and counted
  setup: create table t(id text primary key)
  records: ['{"id":"a"}', null, '{"id":"b"}']
  want: ('a'), ('b')

- name: a row with no partition waits as a dead letter
  setup: create table t(id text, d date, primary key (id, d)) partition by range (d); create table t26 partition of t for values from ('2026-01-01') to ('2027-01-01')
  records: ['{"id":"a","d":"2026-03-01"}', '{"id":"b","d":"2031-01-01"}']
  want: ('a','2026-03-01')
  dead: [1]

- name: a Connect envelope with Debezium's types
  setup: create table t(id int primary key, born date, price numeric)
  route: ['envelope: connect']
  records:
    - '{"schema":{"type":"struct","fields":[{"field":"id","type":"int32"},{"field":"born","type":"int32","name":"io.debezium.time.Date"},{"field":"price","type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}}]},"payload":{"id":1,"born":19783,"price":"z8c="}}'
  want: (1,'2024-03-01',-123.45)

- name: a Debezium update or delete is not passed off as a duplicate
  setup: create table t(id int primary key, v text)
  route: ['envelope: debezium']
  records: ['{"op":"r","before":null,"after":{"id":1,"v":"a"}}', '{"op":"c","after":{"id":2,"v":"b"}}', '{"op":"u","after":{"id":1,"v":"z"}}', '{"op":"d","before":{"id":2},"after":null}']
  want: (1,'a'), (2,'b')
  dead: [2, 3]
