# Debezium's changes and values. records.yaml gives the form.

- name: a flattened change is no new row
  setup: create table t(id int primary key, v text)
  route: ['envelope: connect']
  records:
    - '{"id":1,"v":"old","__deleted":"false","__op":"c"}'
    - '{"id":1,"v":"new","__deleted":"false","__op":"u"}'
    - '{"id":2,"v":"","__deleted":"true"}'
  want: (1,'old')
  dead: [1, 2]

- name: a placeholder for an unchanged value is never stored
  setup: create table t(id int primary key, body text, tags text[])
  route: ['envelope: debezium']
  records:
    - '{"op":"c","source":{},"after":{"id":1,"body":"__debezium_unavailable_value"}}'
    - '{"op":"c","source":{},"after":{"id":2,"tags":["__debezium_unavailable_value"]}}'
    - '{"op":"c","source":{},"after":{"id":3,"body":"whole"}}'
  want: (3,'whole',null::text[])
  dead: [0, 1]

- name: without a schema, Debezium's JSON is text and its bytes are base64
  setup: create table t(id int primary key, doc jsonb, raw bytea)
  route: ['envelope: debezium']
  records: ['{"op":"c","source":{},"after":{"id":1,"doc":"{\"k\": 2}","raw":"AP8="}}']
  want: |-
    (1,'{"k":2}'::jsonb,'\x00ff'::bytea)

- name: without a schema, a Debezium decimal in a string is ambiguous
  setup: create table t(id int primary key, amount numeric(12,2))
  route: ['envelope: debezium']
  records:
    - '{"op":"c","source":{},"after":{"id":1,"amount":"1234"}}'
    - '{"op":"c","source":{},"after":{"id":2,"amount":12.5}}'
  want: (2,12.50)
  dead: [0]

- name: decimals declared as base64 take the column's scale, or their own
  setup: create table t(id int primary key, amount numeric(12,2), free numeric)
  route: ['envelope: debezium', 'decimals: base64']
  records:
    - '{"op":"c","source":{},"after":{"id":1,"amount":"1234"}}'
    - '{"op":"c","source":{},"after":{"id":2,"amount":"+1e9","free":{"scale":2,"value":"MDk="}}}'
  want: (1,-26588.24,null), (2,-3052.19,123.45)

- name: Debezium's bits are a number in a number column
  setup: create table t(id int primary key, flags int)
  route: ['envelope: connect']
  records:
    - '{"schema":{"type":"struct","fields":[{"field":"id","type":"int32"},{"field":"flags","type":"bytes","name":"io.debezium.data.Bits","parameters":{"length":"8"}}]},"payload":{"id":1,"flags":"BQ=="}}'
  want: (1,5)

- name: Debezium's infinities
  setup: create table t(id int primary key, at timestamp)
  route: ['envelope: connect']
  records:
    - '{"schema":{"type":"struct","fields":[{"field":"id","type":"int32"},{"field":"at","type":"int64","name":"io.debezium.time.NanoTimestamp"}]},"payload":{"id":1,"at":9223372036854775807}}'
    - '{"schema":{"type":"struct","fields":[{"field":"id","type":"int32"},{"field":"at","type":"int64","name":"io.debezium.time.MicroTimestamp"}]},"payload":{"id":2,"at":-9223372036854775808}}'
  want: (1,'infinity'::timestamp), (2,'-infinity')

- name: Debezium's ISO timestamp has no zone, despite its Z
  setup: create table t(id int primary key, at timestamp)
  route: ['envelope: connect', 'time_zone: America/New_York']
  records:
    - '{"schema":{"type":"struct","fields":[{"field":"id","type":"int32"},{"field":"at","type":"string","name":"io.debezium.time.IsoTimestamp"}]},"payload":{"id":1,"at":"2026-03-01T12:00:00Z"}}'
  want: (1,'2026-03-01 12:00')

- name: JSON null in a Debezium Json field is not NULL
  setup: create table t(id int primary key, doc jsonb)
  route: ['envelope: connect']
  records:
    - '{"schema":{"type":"struct","fields":[{"field":"id","type":"int32"},{"field":"doc","type":"string","optional":true,"name":"io.debezium.data.Json"}]},"payload":{"id":1,"doc":"null"}}'
  want: (1,'null'::jsonb)

- name: flattened changes are known with no envelope, and by a header
  setup: create table t(id int primary key, v text)
  route: ['skip: [delete]']
  records:
    - '{"id":1,"v":"a","__op":"r"}'
    - '{"id":2,"v":"b","__deleted":false}'
    - '{"id":3,"__deleted":true}'
    - '{"id":4,"__op":"d","__deleted":"false"}'
    - '{"id":5,"__op":"u"}'
    - {value: '{"id":6}', headers: {__op: u}}
    - '{"id":7,"__op":"x"}'
    - '{"id":8,"__op":null}'
  want: (1,'a'), (2,'b'), (8,null)
  dead: [4, 5, 6]

- name: the debezium envelope takes flattened events, also of a table with a column op
  setup: create table t(id int primary key, op text)
  route: ['envelope: debezium']
  records: ['{"id":1,"op":"d","__op":"c"}', '{"id":1,"op":"c","__op":"u"}', '{"op":"c","after":{"id":2,"op":"x"}}']
  want: (1,'d'), (2,'x')
  dead: [1]

- name: a table that stores the operation is a log of every change
  setup: create table t(lsn bigint primary key, op text, id int, was text, v text)
  route: ['envelope: debezium', 'columns: {lsn: change.source.lsn, op: change.op, was: change.before.v}']
  records:
    - '{"op":"c","source":{"lsn":10},"before":null,"after":{"id":1,"v":"a"}}'
    - '{"op":"u","source":{"lsn":11},"before":{"id":1,"v":"a"},"after":{"id":1,"v":"b"}}'
    - '{"op":"d","source":{"lsn":12},"before":{"id":1,"v":"b"},"after":null}'
    - null
    - '{"op":"u","source":{"lsn":11},"before":{"id":1,"v":"a"},"after":{"id":1,"v":"b"}}'
    - '{"op":"t","source":{"lsn":13}}'
    - '{"op":"u","source":{"lsn":14},"before":{"v":"__debezium_unavailable_value"},"after":{"id":1,"v":"b"}}'
  want: (10,'c',1,null,'a'), (11,'u',1,'a','b'), (12,'d',1,'b','b'), (13,'t',null,null,null)
  dead: [6]
  blames: [was]

- name: columns named __op and __deleted make a log, and are filled for every kind of event
  setup: create table t(n bigint primary key, id int, __op text, __deleted boolean)
  route: ['envelope: debezium', 'skip: [truncate]', 'columns: {n: kafka.offset}']
  records:
    - '{"id":1,"__op":"u"}'
    - '{"id":1,"__deleted":"true"}'
    - '{"op":"d","before":{"id":2,"op":"mine"}}'
    - '{"op":"t"}'
  want: (0,1,'u',false), (1,1,'d',true), (2,2,'d',true)

- name: a column that matches __deleted only loosely makes no log
  setup: create table t(id int primary key, deleted boolean)
  records: ['{"id":1,"__deleted":"false"}', '{"id":2,"__deleted":"true"}']
  want: (1,false)
  dead: [1]

- name: an archive of whole values by offset keeps flattened changes
  setup: create table t(p int, n bigint, body jsonb, primary key (p, n))
  route: ['columns: {p: kafka.partition, n: kafka.offset, body: value}']
  records: ['{"id":1,"__op":"d"}']
  want: |-
    (0,0,'{"id":1,"__op":"d"}'::jsonb)

- name: the placeholder in each of its forms without a schema
  setup: >-
    create table t(id int primary key, raw bytea, doc jsonb, attrs hstore, nums int[], ids uuid[], raws bytea[],
    floats float8[], prices numeric(8,2)[], inner_k text)
  route: ['envelope: debezium', 'decimals: base64', 'columns: {inner_k: value.other.k}']
  records:
    - '{"op":"c","after":{"id":0,"raw":"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="}}'
    - '{"op":"c","after":{"id":1,"raw":"5f5f646562657a69756d5f756e617661696c61626c655f76616c7565"}}'
    - '{"op":"c","after":{"id":2,"doc":"__debezium_unavailable_value"}}'
    - '{"op":"c","after":{"id":3,"attrs":"{\"__debezium_unavailable_value\":\"__debezium_unavailable_value\"}"}}'
    - '{"op":"c","after":{"id":4,"attrs":{"__debezium_unavailable_value":"__debezium_unavailable_value"}}}'
    - '{"op":"c","after":{"id":5,"nums":[95,95,100,101,98,101,122,105,117,109,95,117,110,97,118,97,105,108,97,98,108,101,95,118,97,108,117,101]}}'
    - '{"op":"c","after":{"id":6,"ids":["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]}}'
    - '{"op":"c","after":{"id":7,"raws":["X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="]}}'
    - '{"op":"c","after":{"id":8,"floats":[95.0,95.0,100.0,101.0,98.0,101.0,122.0,105.0,117.0,109.0,95.0,117.0,110.0,97.0,118.0,97.0,105.0,108.0,97.0,98.0,108.0,101.0,95.0,118.0,97.0,108.0,117.0,101.0]}}'
    - '{"op":"c","after":{"id":9,"prices":["JRw=","JRw=","JxA=","J3Q=","Jkg=","J3Q=","L6g=","KQQ=","LbQ=","KpQ=","JRw=","LbQ=","Kvg=","JeQ=","Lhg=","JeQ=","KQQ=","KjA=","JeQ=","Jkg=","KjA=","J3Q=","JRw=","Lhg=","JeQ=","KjA=","LbQ=","J3Q="]}}'
    - '{"op":"c","after":{"id":10,"other":"__debezium_unavailable_value"}}'
    - '{"op":"c","after":{"id":11,"unused":"__debezium_unavailable_value","nums":[95,95,100,101,98,101,122,105,117,109,95,117,110,97,118,97,105,108,97,98,108,101,95,118,97,108,117,1]}}'
  columns: id, cardinality(nums)
  want: (11,28)
  dead: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
  blames: [raw, raw, doc, attrs, attrs, nums, ids, raws, floats, prices, inner_k]

- name: the placeholder under a schema, in flattened events with no marks
  setup: create table t(id int primary key, raw bytea, docs jsonb[], days date[])
  route: ['envelope: connect']
  records:
    - '{"schema":{"type":"struct","fields":[{"field":"raw","type":"bytes"}]},"payload":{"id":0,"raw":"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="}}'
    - '{"schema":{"type":"struct","fields":[{"field":"docs","type":"array","items":{"type":"string","name":"io.debezium.data.Json"}}]},"payload":{"id":1,"docs":["__debezium_unavailable_value"]}}'
    - '{"schema":{"type":"struct","fields":[{"field":"days","type":"array","items":{"type":"int32","name":"io.debezium.time.Date"}}]},"payload":{"id":2,"days":[95,95,100,101,98,101,122,105,117,109,95,117,110,97,118,97,105,108,97,98,108,101,95,118,97,108,117,101]}}'
  dead: [0, 1, 2]
  blames: [raw, docs, days]

- name: the placeholder is not stored inside a whole row
  setup: create table t(id int primary key, whole jsonb)
  route: ['envelope: debezium', 'columns: {whole: value}']
  records:
    - '{"op":"c","after":{"id":0,"body":"__debezium_unavailable_value"}}'
  dead: [0]

- name: the placeholder in a flattened event with no envelope and no marks
  setup: create table t(id int primary key, body text, raw bytea, doc jsonb, attrs hstore, nums int[], tags text[], k text, deep text)
  route: ['columns: {k: value.other.k, deep: value.row.body}']
  records:
    - '{"id":0,"body":"__debezium_unavailable_value"}'
    - '{"id":1,"Raw":"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="}'
    - '{"id":2,"raw":"5f5f646562657a69756d5f756e617661696c61626c655f76616c7565"}'
    - '{"id":3,"doc":"__debezium_unavailable_value"}'
    - '{"id":4,"attrs":"{\"__debezium_unavailable_value\":\"__debezium_unavailable_value\"}"}'
    - '{"id":5,"attrs":{ "__debezium_unavailable_value": "__debezium_unavailable_value" }}'
    - '{"id":6,"nums":[95,95,100,101,98,101,122,105,117,109,95,117,110,97,118,97,105,108,97,98,108,101,95,118,97,108,117,101]}'
    - '{"id":7,"tags":["__debezium_unavailable_value"]}'
    - '{"id":8,"other":"__debezium_unavailable_value"}'
    - '{"id":9,"row":{"body":"__debezium_unavailable_value"}}'
    - '{"id":10,"unused":"__debezium_unavailable_value","body":"about __debezium_unavailable_value"}'
  columns: id, body
  want: (10,'about __debezium_unavailable_value')
  dead: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
  blames: [body, raw, raw, doc, attrs, attrs, nums, tags, k, deep]

- name: a plain record that is stored whole keeps the placeholder as it was sent
  setup: create table t(id int primary key, whole jsonb)
  route: ['columns: {whole: value}']
  records: ['{"id":1,"body":"__debezium_unavailable_value"}']
  columns: id, whole->>'body'
  want: (1,'__debezium_unavailable_value')

- name: without a schema, arrays, hstore and bits take their column's type too
  setup: create table t(id int primary key, docs jsonb[], raws bytea[], attrs hstore, flags bit(10), doc jsonb, raw bytea)
  route: ['envelope: connect']
  records:
    - '{"__op":"c","id":1,"docs":["[1]","null",null],"raws":["AP8="],"attrs":"{\"a\":\"1\"}","flags":"AwI=","doc":"null"}'
    - '{"__op":"c","id":2,"doc":"plain text","raw":""}'
    - '{"__op":"c","id":3,"raw":"00ff10ab"}'
  want: |-
    (1,array['[1]','null',null]::jsonb[],array['\x00ff']::bytea[],'a=>1'::hstore,B'1000000011','null'::jsonb,null::bytea),
    (2,null,null,null,null,'"plain text"','')
  dead: [2]

- name: a string that cannot be base64 is a number, and one that can is ambiguous in any number column
  setup: create table t(id int primary key, amount numeric, n bigint, f float8, m money)
  route: ['envelope: debezium', 'columns: {id: key.id}']
  records:
    - {key: '{"id":1}', value: '{"op":"c","after":{"amount":"12.50","n":"12345","f":"Infinity"}}'}
    - {key: '{"id":2}', value: '{"op":"c","after":{"n":"1234"}}'}
    - {key: '{"id":3}', value: '{"op":"c","after":{"f":"1234"}}'}
    - {key: '{"id":4}', value: '{"op":"c","after":{"m":"1234"}}'}
    - {key: '{"id":"1234"}', value: '{"schema":{"type":"struct"},"payload":{"op":"c","after":{}}}'}
  columns: id, amount, n, f
  want: (1,12.50,12345,'Infinity'::float8)
  dead: [1, 2, 3, 4]
  blames: [n, f, m, id]

- name: decimals declared as strings are read as written
  setup: create table t(id int primary key, amount numeric(12,2))
  route: ['envelope: debezium', 'decimals: string']
  records: ['{"op":"c","after":{"id":1,"amount":"1234"}}']
  want: (1,1234.00)

- name: base64 decimals need a scale, and the JSON inside a field is not Debezium's
  setup: create table t(id int primary key, free numeric, n bigint, inner_total numeric(12,2), prices numeric(8,2)[])
  route: ['envelope: connect', 'decimals: base64', 'columns: {inner_total: value.doc.total}']
  records:
    - '{"id":1,"n":"AeJA","doc":"{\"total\":\"1234\"}","prices":["AJY=","/x8="]}'
    - '{"id":2,"free":"AeJA"}'
    - '{"id":3,"n":"1234"}'
  want: (1,null::numeric,123456,1234.00,'{1.50,-2.25}'::numeric[])
  dead: [1, 2]
  blames: [free, n]

- name: without a schema, a counted timestamp is a wall clock, and may be infinite
  setup: create table t(id int primary key, at timestamp)
  route: ['envelope: debezium', 'time_zone: Asia/Tokyo', 'columns: {at: {epoch: us}}']
  records: ['{"op":"c","after":{"id":1,"at":1772366401000000}}', '{"op":"c","after":{"id":2,"at":9223372036825200000}}']
  want: (1,'2026-03-01 12:00:01'::timestamp), (2,'infinity')

- name: Debezium's ISO date and time have no zone either
  setup: create table t(id int primary key, day timestamptz, at time)
  route: ['envelope: connect', 'time_zone: America/New_York']
  records:
    - '{"schema":{"type":"struct","fields":[{"field":"day","type":"string","name":"io.debezium.time.IsoDate"},{"field":"at","type":"string","name":"io.debezium.time.IsoTime"}]},"payload":{"id":1,"day":"2026-03-01Z","at":"12:00:00Z"}}'
  want: (1,'2026-03-01 05:00Z'::timestamptz,'12:00'::time)
