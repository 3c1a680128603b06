# Keys and tables. records.yaml explains the layout.

- name: a citext key ignores case, and the first spelling wins
  setup: create table t(id citext primary key, v int)
  records: ['{"id":"b@x","v":1}', '{"id":"B@X","v":2}', '{"id":"A@x","v":3}', '{"id":"a@x","v":4}', '{"id":"B@X","v":5}']
  want: ('b@x',1), ('A@x',3)

- name: a key on an expression index
  setup: create table t(mail text, v int); create unique index on t (lower(mail))
  records: ['{"mail":"b@x","v":1}', '{"mail":"B@X","v":2}', '{"mail":"a@x","v":3}', '{"v":4}']
  want: ('b@x',1), ('a@x',3)
  dead: [3]

- name: a key inside a jsonb column
  setup: create table t(body jsonb); create unique index on t ((body->>'id'))
  route: ['columns: {body: value}']
  records: ['{"id":"a","v":2}', '{"id":"a","v":1}', '{"v":3}', '{"id":"b"}']
  want: |-
    ('{"id":"a","v":2}'), ('{"id":"b"}')
  dead: [2]

- name: equal numbers are one key, whatever their scale
  setup: create table t(id numeric primary key, v int)
  records: ['{"id":1.10,"v":1}', '{"id":1.1,"v":2}', '{"id":"11e-1","v":3}', '{"id":0,"v":4}', '{"id":-0.0,"v":5}']
  want: (1.10,1), (0,4)

- name: spellings of one integer are one key
  setup: create table t(id int primary key, v int)
  records: ['{"id":100,"v":1}', '{"id":"100","v":2}', '{"id":1e2,"v":3}', '{"id":100.0,"v":4}', '{"id":100.5,"v":5}']
  want: (100,1)
  dead: [4]

- name: one instant in two zones is one key
  setup: create table t(at timestamptz primary key, v int)
  records: ['{"at":"2026-03-01T08:00:00+08:00","v":1}', '{"at":"2026-03-01T00:00:00Z","v":2}']
  want: ('2026-03-01 00:00Z',1)

- name: a time in a key is not rounded
  setup: create table t(a timestamptz(0), b timestamp, primary key (a, b))
  records:
    - '{"a":"2026-03-01T00:00:00.4Z","b":"2026-03-01T00:00:00"}'
    - '{"a":"2026-03-01T00:00:00Z","b":"2026-03-01T00:00:00.0000001"}'
    - '{"a":"2026-03-01T00:00:00.000Z","b":"2026-03-01T00:00:00.000001000"}'
  want: ('2026-03-01 00:00Z','2026-03-01 00:00:00.000001')
  dead: [0, 1]
  blames: [a, b]

- name: a key is rounded where its column says so
  setup: create table t(id numeric(4,1) primary key, v int)
  route: ['columns: {id: {round: true}}']
  records: ['{"id":1.14,"v":1}', '{"id":1.11,"v":2}', '{"id":1.15,"v":3}']
  want: (1.1,1), (1.2,3)

- name: spaces past the length of a key are not cut either
  setup: create table t(id varchar(3) primary key, v int)
  records: ['{"id":"abc  ","v":1}', '{"id":"abc","v":2}', '{"id":"設備名","v":3}']
  want: ('abc',2), ('設備名',3)
  dead: [0]

- name: a key under a domain is not cut or rounded
  setup: create domain tenth as numeric(4,1); create domain code as varchar(2); create table t(a tenth, b code, primary key (a, b))
  records: ['{"a":1.14,"b":"x"}', '{"a":1,"b":"xy "}', '{"a":1.1,"b":"xy"}']
  want: (1.1,'xy')
  dead: [0, 1]

- name: a key of type name is not cut
  setup: create table t(id name primary key)
  records: ['{"id":"0123456789012345678901234567890123456789012345678901234567890123456789"}', '{"id":"a"}']
  want: ('a')
  dead: [0]

- name: a key in an array is not rounded
  setup: create table t(id numeric(3,1)[] primary key)
  records: ['{"id":[1.11]}', '{"id":"{1.12}"}', '{"id":[1.2]}']
  want: ('{1.2}')
  dead: [0, 1]

- name: padded text compares without its padding
  setup: create table t(id char(3) primary key, v int)
  records: ['{"id":"a ","v":1}', '{"id":"a","v":2}', '{"id":" a","v":3}']
  want: ('a',1), (' a',3)

- name: text keys keep their case, spaces and composition
  setup: create table t(id text primary key)
  records: ['{"id":"a"}', '{"id":"A"}', '{"id":"a "}', '{"id":"\u00e9"}', '{"id":"e\u0301"}', '{"id":"é"}', '{"id":"\u0061"}']
  want: ('a'), ('A'), ('a '), ('é'), (U&'e\0301')

- name: an index that takes nulls as equal still takes no null key
  setup: create table t(id text, unique nulls not distinct (id))
  records: ['{"id":null}', '{"id":"a"}']
  want: ('a')
  dead: [0]

- name: a value too large for an index
  setup: |-
    create table t(id int primary key, v text); create index on t ((v || repeat(v, 300000)))
  records: ['{"id":1,"v":""}', '{"id":2,"v":"0123456789"}', '{"id":3}']
  want: (1,''), (3,null)
  dead: [1]
  blames: [v]

- name: foreign keys, immediate and deferred
  setup: |-
    create table p(id int primary key); insert into p values (1);
    create table t(id int primary key, a int references p, b int references p deferrable initially deferred)
  records: ['{"id":1,"a":1,"b":1}', '{"id":2,"a":2}', '{"id":3,"b":2}', '{"id":3,"b":1}', '{"id":4,"b":2}']
  want: (1,1,1), (3,null,1)
  dead: [1, 4] # the letter of record 2 heals as a duplicate
  blames: [a, b]

- name: a row may refer to an earlier one with a higher key
  setup: create table t(id int primary key, parent int references t)
  records: ['{"id":9}', '{"id":1,"parent":9}', '{"id":2,"parent":7}']
  want: (9,null), (1,9)
  dead: [2]

- name: an exclusion constraint keeps the earlier record
  setup: create table t(id int primary key, during int4range, exclude using gist (during with &&))
  records: ['{"id":2,"during":"[1,5)"}', '{"id":1,"during":"[4,6)"}', '{"id":3,"during":"[5,6)"}']
  want: (2,'[1,5)'), (3,'[5,6)')
  dead: [1]

- name: not null, with and without a default
  setup: create table t(id int primary key, a text not null, b text not null default 'd')
  records: ['{"id":1}', '{"id":2,"a":"x","b":null}', '{"id":3,"a":"x"}']
  want: (3,'x','d')
  dead: [0, 1]
  blames: [a, b]

- name: a trigger may change, drop or refuse a row
  setup: |-
    create table t(id text primary key, v int);
    create function tidy() returns trigger language plpgsql as $$ begin
      if new.v < 0 then raise exception 'negative'; end if;
      if new.v = 0 then return null; end if;
      new.id := lower(new.id); return new; end $$;
    create trigger tidy before insert on t for each row execute function tidy()
  records: ['{"id":"b","v":1}', '{"id":"B","v":2}', '{"id":"c","v":-1}', '{"id":"d","v":0}', '{"id":"d","v":3}']
  want: ('b',1), ('d',3)
  dead: [2]

- name: an after trigger fires once for each stored row
  setup: |-
    create table t(id int primary key, v int); create table audit(id int primary key);
    create function note() returns trigger language plpgsql set search_path from current as $$ begin
      insert into audit values (new.id); assert new.v > 0; return null; end $$;
    create trigger note after insert on t for each row execute function note()
  records: ['{"id":1,"v":1}', '{"id":1,"v":2}', '{"id":2,"v":0}', '{"id":3,"v":3}']
  want: (1,1), (3,3)
  dead: [2]

- name: partitions whose columns are in another order
  setup: |-
    create table t(id int, region text, v int, primary key (id, region)) partition by list (region);
    create table eu(v int, region text not null, id int not null); alter table t attach partition eu for values in ('eu');
    create table rest partition of t default partition by hash (id);
    create table r0 partition of rest for values with (modulus 2, remainder 0);
    create table r1 partition of rest for values with (modulus 2, remainder 1)
  records: ['{"id":1,"region":"eu","v":7}', '{"id":1,"region":"us","v":8}', '{"id":1,"region":"eu","v":9}', '{"id":3,"region":"us"}']
  want: (1,'eu',7), (1,'us',8), (3,'us',null)

- name: a table with a dropped column, and an index that includes one
  setup: create table t(gone int, id int, v int, unique (id) include (v)); alter table t drop gone
  records: ['{"gone":1,"id":1,"v":2}', '{"id":1,"v":3}']
  want: (1,2)

- name: a serial id beside the business key
  setup: create table t(id serial primary key, code text unique, at timestamptz not null default now(), token uuid unique default gen_random_uuid())
  columns: code, at < '2001-01-01' as old, token is not null as token
  records: ['{"code":"a"}', '{"code":"b","at":"2000-01-01T00:00:00Z","token":"00000000-0000-0000-0000-000000000001"}', '{"code":"a"}', '{"code":"c"}']
  want: ('a',false,true), ('b',true,true), ('c',false,true)

- name: a default that its column refuses hurts only the rows that need it
  setup: create table t(id int primary key, v int default -1 check (v > 0))
  records: ['{"id":1,"v":1}', '{"id":2}', '{"id":3,"v":3}']
  want: (1,1), (3,3)
  dead: [1]

- name: defaults of many types, sometimes needed
  setup: |-
    create type mood as enum ('ok','sad'); create domain seven as int default 7;
    create table t(id int primary key, m mood default 'sad', a int[] default '{1}', j jsonb default '{}', n numeric(4,1) default 1.25, s seven, c char(2) default 'x', d date default '2026-02-03', i int default 2.6)
  records: ['{"id":1}', '{"id":2,"m":"ok","a":[2],"j":[],"n":2,"s":1,"c":"y","d":"2026-01-01","i":1}']
  want: (1,'sad','{1}','{}',1.3,7,'x','2026-02-03',3), (2,'ok','{2}','[]',2,1,'y','2026-01-01',1)

- name: columns named as the write's own aliases
  setup: create table t(input text, wanted text, stored text, t text, primary key (input, wanted, stored))
  records: ['{"input":"a","wanted":"b","stored":"c","t":"d"}', '{"input":"a","wanted":"b","stored":"c","t":"e"}']
  want: ('a','b','c','d')

- name: names with percent signs, dollars, dots and spaces
  table: '"a.b %s $1"'
  setup: create table "a.b %s $1"("%d $2" text primary key, "x y" int, "größe" int)
  records: ['{"%d $2":"a","x y":1,"GRÖßE":2}', '{"%d $2":"a","x y":2}']
  want: ('a',1,2)

- name: zero and minus zero are one float key
  setup: create table t(id float8 primary key, v int)
  records: ['{"id":-0.0,"v":1}', '{"id":0,"v":2}', '{"id":9007199254740993,"v":3}', '{"id":"NaN","v":4}', '{"id":"nan","v":5}']
  want: (0,1), ('NaN',4)
  dead: [2]

- name: keys of types that Postgres compares by value
  setup: create table t(j jsonb, i interval, ip inet, v int, primary key (j, i, ip))
  records: ['{"j":{"b":1.0,"a":2},"i":"24 hours","ip":"::1","v":1}', '{"j":{"a":2,"b":1},"i":"1 day","ip":"0::0001","v":2}']
  want: |-
    ('{"a":2,"b":1.0}','24 hours','::1',1)

- name: a key that Postgres cannot read, among duplicates
  setup: create table t(ip inet primary key, v int)
  records: ['{"ip":"127.0.0.1","v":1}', '{"ip":"nowhere"}', '{"ip":"nowhere"}', '{"ip":"127.0.0.1/32","v":2}']
  want: ('127.0.0.1',1)
  dead: [1, 2]
  blames: [ip, ip]

- name: an index expression that fails on one row
  setup: create table t(id text, v int); create unique index on t ((id::int))
  records: ['{"id":"01","v":1}', '{"id":"x"}', '{"id":"1","v":2}']
  want: ('01',1)
  dead: [1]

- name: a generated column that fails on one row
  setup: create table t(id int primary key, v int, share int generated always as (100 / v) stored)
  columns: id, v
  records: ['{"id":1,"v":0}', '{"id":2,"v":5}', '{"id":2,"v":0}']
  want: (2,5)
  dead: [0]

- name: a key in a child table is not in its parent's index
  setup: create table t(id int primary key, v int check (v > 0)); create table child() inherits (t); insert into child values (1, 9)
  records: ['{"id":1,"v":0}', '{"id":1,"v":1}']
  want: (1,9), (1,1)
  dead: [0]
