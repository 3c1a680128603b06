# Values of every kind of type. records.yaml explains the layout.

- name: integers at and past their bounds
  setup: create table t(id int primary key, s smallint, i int, b bigint)
  records:
    - '{"id":1,"s":-32768,"i":2147483647,"b":-9223372036854775808}'
    - '{"id":2,"s":32768}'
    - '{"id":3,"i":-2147483649}'
    - '{"id":4,"b":9223372036854775808}'
    - '{"id":5,"b":18446744073709551617}'
    - '{"id":6,"s":"+7","i":" 8 ","b":9.223372036854775807e18}'
    - '{"id":7,"i":1e400}'
    - '{"id":8,"i":1e-400}'
    - '{"id":9,"i":"1,234"}'
    - '{"id":10,"i":""}'
    - '{"id":11,"s":-0,"i":"007","b":1200e-2}'
    - '{"id":12,"i":[1]}'
  want: (1,-32768,2147483647,-9223372036854775808), (6,7,8,9223372036854775807), (11,0,7,12)
  dead: [1, 2, 3, 4, 6, 7, 8, 9, 11]
  blames: [s, i, b, b, i, i, i, i, i]

- name: numerics round as Postgres rounds them
  setup: create table t(id int primary key, v numeric(5,2), h numeric(3,-2), any_scale numeric)
  records:
    - '{"id":1,"v":1.005,"h":150,"any_scale":1.500}'
    - '{"id":2,"v":-1.005,"h":-149,"any_scale":1E+3}'
    - '{"id":3,"v":999.995}'
    - '{"id":4,"v":"NaN","any_scale":"-Infinity"}'
    - '{"id":5,"v":"Infinity"}'
    - '{"id":6,"v":-0.001,"any_scale":"0.00001e-3"}'
    - '{"id":7,"any_scale":1e999999999999}'
    - '{"id":8,"v":"1,50"}'
    - '{"id":9,"v":".5","any_scale":"10000."}'
  want: (1,1.01,200,1.500), (2,-1.01,-100,1000), (4,'NaN',null,'-Infinity'), (6,0,null,0.00000001), (9,0.5,null,10000)
  dead: [2, 4, 6, 7]
  blames: [v, v, any_scale, v]

- name: floats are rounded once, and never to zero or infinity
  setup: create table t(id int primary key, r real, d float8)
  records:
    - '{"id":1,"r":1.00000005960464477539062500001,"d":0.1}'
    - '{"id":2,"r":1e39}'
    - '{"id":3,"d":1e-400}'
    - '{"id":4,"r":"nan","d":"-inf"}'
    - '{"id":5,"r":-0.0,"d":5e-324}'
    - '{"id":6,"r":1e-46}'
  want: (1,'1.0000001',0.1), (4,'NaN','-Infinity'), (5,'-0','5e-324')
  dead: [1, 2, 5]

- name: booleans in Postgres's spellings
  setup: create table t(id int primary key, v boolean)
  records: ['{"id":1,"v":"TRUE"}', '{"id":2,"v":"no"}', '{"id":3,"v":1}', '{"id":4,"v":2}', '{"id":5,"v":"maybe"}', '{"id":6,"v":""}', '{"id":7,"v":"f"}']
  want: (1,true), (2,false), (3,true), (7,false)
  dead: [3, 4, 5]

- name: text keeps what COPY would read as markup, beside a column sent as text
  setup: create table t(id int primary key, v text, p point)
  records: ['{"id":1,"v":"\\N","p":"(1,2)"}', '{"id":2,"v":"a\tb\r\n\\.\n"}', '{"id":3,"v":""}', '{"id":4,"v":"NULL"}', '{"id":5,"v":"\\x41\b"}']
  want: (1,'\N','(1,2)'), (2,E'a\tb\r\n\\.\n',null), (3,'',null), (4,'NULL',null), (5,E'\\x41\b',null)

- name: a number bound for text keeps its spelling
  setup: create table t(id int primary key, v text)
  records: ['{"id":1,"v":1.10}', '{"id":2,"v":12345678901234567890123}', '{"id":3,"v":true}']
  want: (1,'1.10'), (2,'12345678901234567890123'), (3,'true')

- name: dates that do not exist, and dates far away
  setup: create table t(id int primary key, v date)
  records:
    - '{"id":1,"v":"2026-02-29"}'
    - '{"id":2,"v":"2024-02-29"}'
    - '{"id":3,"v":"0000-00-00"}'
    - '{"id":4,"v":"0001-01-01"}'
    - '{"id":5,"v":"9999-12-31"}'
    - '{"id":6,"v":"01/02/03"}'
    - '{"id":7,"v":"today"}'
    - '{"id":8,"v":"1582-10-10"}'
    - '{"id":9,"v":19783}'
    - '{"id":10,"v":"1969-12-31T23:59:59Z"}'
  want: (2,'2024-02-29'), (4,'0001-01-01'), (5,'9999-12-31'), (8,'1582-10-10'), (10,'1969-12-31')
  dead: [0, 2, 5, 6, 8]

- name: a declared order of day and month
  setup: create table t(id int primary key, a date, b date)
  route: ['columns: {a: {date_order: dmy}, b: {date_order: mdy}}']
  records: ['{"id":1,"a":"03/01/2026","b":"03/01/2026"}', '{"id":2,"a":"01/13/2026"}', '{"id":3,"a":"2026-03-01"}']
  want: (1,'2026-01-03','2026-03-01'), (3,'2026-03-01',null)
  dead: [1]

- name: timestamps round as Postgres rounds them
  setup: create table t(id int primary key, at timestamptz, s timestamp(0))
  records:
    - '{"id":1,"at":"2026-12-31T23:59:59.9999996Z","s":"2026-03-01T00:00:00.5"}'
    - '{"id":2,"at":"2016-12-31T23:59:60Z","s":"1999-12-31T23:59:58.4"}'
    - '{"id":3,"at":"2026-03-01t00:00:00z","s":"2026-03-01"}'
    - '{"id":4,"at":"2026-03-01T25:00:00Z"}'
    - '{"id":5,"at":"now"}'
    - '{"id":6,"at":"2026-03-01T00:00:00-00:30"}'
    - '{"id":7,"at":"2026-03-01T00:00:00Z and more"}'
  want: (1,'2027-01-01 00:00Z','2026-03-01 00:00:01'), (2,'2017-01-01 00:00Z','1999-12-31 23:59:58'), (3,'2026-03-01 00:00Z','2026-03-01'), (6,'2026-03-01 00:30Z',null)
  dead: [3, 4, 6]

- name: a time with no zone is in the route's, through changes of the clocks
  setup: create table t(id int primary key, at timestamptz, wall timestamp, d date)
  route: ['time_zone: America/New_York']
  records:
    - '{"id":1,"at":"2026-07-01 12:00:00","wall":"2026-07-01T12:00:00Z","d":"2026-07-01T03:59:59Z"}'
    - '{"id":2,"at":"2026-01-01","wall":"2026-01-01T12:00:00","d":"2026-01-01T00:00:00"}'
    - '{"id":3,"at":"2026-03-08 02:30:00"}'
    - '{"id":4,"at":"2026-11-01 01:30:00"}'
  want: |-
    (1,'2026-07-01 16:00Z','2026-07-01 08:00','2026-06-30'), (2,'2026-01-01 05:00Z','2026-01-01 12:00','2026-01-01'),
    (3,'2026-03-08 02:30 America/New_York',null,null), (4,'2026-11-01 01:30 America/New_York',null,null)

- name: epochs in every unit
  setup: create table t(id int primary key, s timestamptz, ms timestamptz, ns timestamptz, d date)
  route: ['time_zone: America/New_York', 'columns: {s: {epoch: s}, ms: {epoch: ms}, ns: {epoch: ns}, d: {epoch: days}}']
  records:
    - '{"id":1,"s":1700000000.123456,"ms":"1700000000123","ns":1700000000123456789,"d":19783}'
    - '{"id":2,"s":-0.5,"ms":1.7e12,"ns":-1000,"d":-1}'
    - '{"id":3,"s":9223372036854775807}'
    - '{"id":4,"ms":"2026-03-01T00:00:00Z"}'
  want: |-
    (1,'2023-11-14 22:13:20.123456Z','2023-11-14 22:13:20.123Z','2023-11-14 22:13:20.123457Z','2024-03-01'),
    (2,'1969-12-31 23:59:59.5Z','2023-11-14 22:13:20Z','1969-12-31 23:59:59.999999Z','1969-12-31'), (4,null,'2026-03-01 00:00Z',null,null)
  dead: [2]

- name: times of day and intervals
  setup: create table t(id int primary key, v time, z timetz, i interval)
  records:
    - '{"id":1,"v":"13:45","z":"13:45:00+05:30","i":"P1Y2M3DT4H"}'
    - '{"id":2,"v":"24:00:00","i":"-1 day +02:00:00"}'
    - '{"id":3,"v":"25:00"}'
    - '{"id":4,"i":"soon"}'
    - '{"id":5,"i":1500}'
  want: (1,'13:45','13:45+05:30','1 year 2 mons 3 days 04:00'), (2,'24:00',null,'-1 day +02:00')
  dead: [2, 3, 4]
  blames: [v, i, i]

- name: json keeps every digit and escape
  setup: create table t(id int primary key, v jsonb)
  records: ['{"id":1,"v":{"n":12345678901234567890.10,"a":1,"a":2}}', '{"id":2,"v":"plain"}', '{"id":3,"v":[null,false,"\/\u2028"]}', '{"id":4,"v":{"n":1e1000000}}', '{"id":5,"v":{"\u0000":1}}']
  want: |-
    (1,'{"n":12345678901234567890.10,"a":2}'), (2,'"plain"'), (3,'[null,false,"/\u2028"]')
  dead: [3, 4]
  blames: [v, v]

- name: bytes in a declared encoding
  setup: create table t(id int primary key, a bytea, b bytea, k bytea)
  route: ['columns: {a: {encoding: base64}, b: {encoding: hex}, k: key}']
  records: ['{"id":1,"a":"AP8=","b":"00Ff"}', '{"id":2,"a":"*"}', '{"id":3,"b":"abc"}', '{"id":4,"a":"","b":""}']
  want: (1,'\x00ff','\x00ff','k0'), (4,'','','k3')
  dead: [1, 2]

- name: arrays nest, and their elements follow their type's rules
  setup: create table t(id int primary key, g int[], w text[], d date[], c varchar(2)[], j jsonb[])
  records:
    - '{"id":1,"g":[[1,2],[3,null]],"w":["NULL",""," a ","{x}","\\"],"d":["2026-03-01T23:00:00-02:00"],"j":[{"a":1},2]}'
    - '{"id":2,"g":[[1,2],[3]]}'
    - '{"id":3,"g":[1.5]}'
    - '{"id":4,"d":["03/01/2026"]}'
    - '{"id":5,"c":["abc"]}'
    - '{"id":6,"g":"{1,2}","c":["ab"]}'
    - '{"id":7,"d":"{03/01/2026}"}'
  want: |-
    (1,'{{1,2},{3,NULL}}',array['NULL','',' a ','{x}','\'],'{2026-03-02}',null,array['{"a":1}','2']::jsonb[]), (6,'{1,2}',null,null,'{ab}',null)
  dead: [1, 2, 3, 4, 6]
  blames: [g, g, d, c, d]

- name: composites and ranges
  setup: create type pair as (name text, n int); create table t(id int primary key, p pair, ps pair[], r daterange, m int4multirange)
  records:
    - '{"id":1,"p":{"name":"a,\"b\" (c)\\","n":1},"ps":[{"name":""},null],"r":"[2026-01-01,2026-01-31]","m":"{[1,3),[2,5)}"}'
    - '{"id":2,"p":{"n":1.5}}'
    - '{"id":3,"r":"[2026-02-01,2026-01-01)"}'
    - '{"id":4,"r":"empty"}'
    - '{"id":5,"r":"[03/01/2026,)"}'
  want: |-
    (1,row('a,"b" (c)\',1),array[row('',null),null]::pair[],'[2026-01-01,2026-02-01)','{[1,5)}'), (4,null,null,'empty',null)
  dead: [1, 2, 4]
  blames: [p, r, r]

- name: other types go through their own text input
  setup: create table t(id int primary key, h hstore, l ltree, q tsquery, m macaddr, c cidr, b bit(3))
  records:
    - '{"id":1,"h":"a=>1","l":"a.b","q":"a & b","m":"08-00-2B-01-02-03","c":"192.0.2.0/24","b":"101"}'
    - '{"id":2,"h":"a=>"}'
    - '{"id":3,"l":"a..b"}'
    - '{"id":4,"q":"a & &"}'
    - '{"id":5,"c":"192.0.2.1/24"}'
    - '{"id":6,"b":"1011"}'
  want: (1,'a=>1','a.b','a & b','08:00:2b:01:02:03','192.0.2.0/24','101')
  dead: [1, 2, 3, 4, 5]
  blames: [h, l, q, c, b]

- name: a domain's checks apply
  setup: create domain positive as int not null check (value > 0); create table t(id int primary key, v positive)
  records: ['{"id":1,"v":0}', '{"id":2}', '{"id":3,"v":3}']
  want: (3,3)
  dead: [0, 1]
  blames: [v, v]

- name: records as editors and tools save them
  setup: create table t(id int primary key, v text)
  records: ["\uFEFF{\"id\":1}", "{\r\n\t\"id\" : 2\r\n}\r\n", '{"\u0069d":3}', '', '{"id":4}{"id":5}', '[{"id":6}]', 'null', '{"id":7,}', '{"id":08}', '{"id":9,"other":"\ud800\u0000"}', '{"id":10,"other":NaN}']
  want: (1,null), (2,null), (3,null), (9,null)
  dead: [3, 4, 5, 6, 7, 8, 10]

- name: one record's fields do not leak into the next
  setup: create table t(id int primary key, a text, b text, c text)
  route: ['columns: {c: value.n.c}']
  records: ['{"id":1,"a":"x","b":"y","n":{"c":"z"}}', '{"id":2,"b":"p","a":"q"}', '{"a":"bad","b":"bad","n":{"c":"bad"}}', '{"id":3}']
  want: (1,'x','y','z'), (2,'q','p',null), (3,null,null,null)
  dead: [2]

- name: plain text
  setup: create table t(id text primary key, line text)
  route: ['format: text', 'columns: {id: key, line: value}']
  records: [' two  words ', '{"a":1}']
  want: |-
    ('k0',' two  words '), ('k1','{"a":1}')

- name: a route may skip Debezium's updates
  setup: create table t(id int primary key, v text)
  route: ['envelope: debezium', 'skip: [update]']
  records: ['{"op":"u","after":{"id":1,"v":"z"}}', '{"op":"c","after":{"id":1,"v":"a"}}', '{"op":"d","before":{"id":1}}', null, '{"id":2}']
  want: (1,'a')
  dead: [2, 4]

- name: an interval with a list of fields takes no text that the list would give another meaning
  setup: create table t(id int primary key, v interval minute to second, h interval hour, a interval hour[])
  records:
    - '{"id":1,"v":"0:01:30","h":"90 minutes"}'
    - '{"id":2,"v":"1:30"}'
    - '{"id":3,"h":"1 day 5"}'
    - '{"id":4,"a":["1 day 5"]}'
    - '{"id":5,"v":0,"h":"2:30","a":["2 hours 5 minutes"]}'
  want: (1,'00:01:30','01:00',null), (5,'0','02:00','{02:00}')
  dead: [1, 2, 3]

- name: the sign of an interval's first field is its own
  setup: create table t(id int primary key, v interval)
  records: ['{"id":1,"v":"-1 day 2 hours"}', '{"id":2,"v":"-1 2:00:00"}']
  want: (1,'-1 day +02:00'), (2,'-1 day +02:00')

- name: defaults that are empty, null or exact, beside a column sent as text
  setup: |-
    create table t(id int primary key, p point, e text default '', n text default nullif('a', 'a'), b bytea default '\x5c00', f float8[] default array[0.1::float8 + 0.2],
      r tstzrange default '[2026-03-01 00:00Z,)', i interval default '-1 day -2 hours', x tstzrange default tstzrange('1800-01-02 00:00Z', null))
  records: ['{"id":1}', '{"id":2,"p":"(1,2)","e":"x","n":"y","b":"z","f":[1],"r":"empty","i":"1 day","x":"empty"}']
  want: |-
    (1,null,'',null,'\x5c00','{0.30000000000000004}','[2026-03-01 00:00Z,)','-1 day -2 hours','[1800-01-02 00:00Z,)'), (2,'(1,2)','x','y','z','{1}','empty','1 day','empty')

- name: every tuned type beside a column sent as text
  setup: create table t(id int primary key, p point, r real, d float8, n numeric, u uuid, day date, at timestamptz, wall timestamp, tod time, j jsonb, raw json, b bytea, ok boolean)
  records:
    - '{"id":1,"p":[1,2],"r":0.1,"d":1e-320,"n":-0.00012300,"u":"{6F9619FF-8B86-D011-B42D-00C04FC964FF}","day":"0044-03-15 BC","at":"0001-01-01T00:00:00+14:00","wall":"infinity","tod":"24:00:00","j":"a\\b\n","raw":{"b": 1,"a":1.0},"b":"\\x5c0a","ok":false}'
  want: |-
    (1,'(1,2)',0.1,'1e-320',-0.00012300,'6f9619ff-8b86-d011-b42d-00c04fc964ff','0044-03-15 BC','0001-01-01 00:00+14','infinity','24:00','"a\\b\n"','{"b": 1,"a":1.0}','\x5c0a',false)

- name: short and odd types are not cut
  setup: create table t(id int primary key, c char(2), q "char", b varbit(2), o oid, x xml, m money)
  records: ['{"id":1,"c":"abc"}', '{"id":2,"q":"ab"}', '{"id":3,"b":"101"}', '{"id":4,"x":"<a>"}', '{"id":5,"c":"a","q":"z","b":"1","o":4294967295,"x":"<a/>","m":1.5e1}', '{"id":6,"o":4294967296}']
  want: (5,'a','z','1',4294967295,'<a/>',15)
  dead: [0, 1, 2, 3, 5]
  blames: [c, q, b, x, o]
