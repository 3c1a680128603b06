# Tables whose own code and types judge a row. records.yaml explains the layout.

- name: a key under a domain over an enum
  setup: create type mood as enum ('ok', 'sad'); create domain feeling as mood; create table t(id feeling primary key, v int check (v > 0))
  records: ['{"id":"ok","v":1}', '{"id":"ok","v":0}', '{"id":"sad","v":0}', '{"id":"sad","v":2}', '{"id":"ok","v":3}']
  want: ('ok',1), ('sad',2)
  dead: [2]

- name: a ledger key under a domain over an enum
  setup: create type mood as enum ('ok', 'sad'); create domain feeling as mood; create table t(id feeling, v int); create index on t (id)
  route: ['key: [id]', 'unique_by: ledger']
  records: ['{"id":"ok","v":1}', '{"id":"sad","v":2}', '{"id":"ok","v":3}']
  want: ('ok',1), ('sad',2)

- name: text that a generated column or a trigger cannot parse
  setup: |-
    create table t(id int primary key, path text, query text, attrs text, tree ltree generated always as (text2ltree(path)) stored);
    create function parse() returns trigger language plpgsql as $$ begin perform new.query::tsquery, new.attrs::public.hstore; return new; end $$;
    create trigger parse after insert on t for each row execute function parse()
  columns: id
  records: ['{"id":1,"path":"a.b"}', '{"id":2,"path":"a..b"}', '{"id":3,"query":"a &&& b"}', '{"id":4,"attrs":"a=>"}', '{"id":5}']
  want: (1), (5)
  dead: [1, 2, 3]

- name: a trigger whose lookup finds two rows
  setup: |-
    create table t(id int primary key, n int);
    create function look() returns trigger language plpgsql as $$ begin new.n = (select g from generate_series(1, new.n) g); return new; end $$;
    create trigger look before insert on t for each row execute function look()
  records: ['{"id":1,"n":1}', '{"id":2,"n":2}', '{"id":3,"n":1}']
  want: (1,1), (3,1)
  dead: [1]

- name: a domain over jsonb is blamed only for its own values
  setup: create domain doc as jsonb check (jsonb_typeof(value) = 'object'); create table t(id int primary key, d doc, v varchar(1))
  records: ['{"id":1,"d":{},"v":"long"}', '{"id":2,"d":[],"v":"x"}', '{"id":3,"d":{},"v":"x"}']
  want: (3,'{}','x')
  dead: [0, 1]
  blames: [v, d]

- name: json holds an escaped NUL, as in Postgres
  setup: create table t(id int primary key, j json, v varchar(1))
  columns: id, j::text
  records: ['{"id":1,"j":{"s":"\u0000"}}', '{"id":2,"j":{"s":"\u0000"},"v":"long"}']
  want: |-
    (1,'{"s":"\u0000"}')
  dead: [1]
  blames: [v]

- name: a number far too large for its column, in a duplicate too
  setup: create table t(id int primary key, n numeric(10,2), ns numeric(10,2)[], ds interval[])
  route: ['columns: {ds: {epoch: ms}}']
  records: ['{"id":1,"n":1,"ds":[1500]}', '{"id":1,"n":1e131000}', '{"id":2,"ns":[1e131000]}', '{"id":3,"ds":[1e999999]}']
  want: (1,1,null,'{1.5 seconds}'::interval[])
  dead: [2, 3]
  blames: [ns, ds]

- name: whatever a trigger raises for one row rejects only that row
  setup: >-
    create table t(id int primary key, s text);
    create function f() returns trigger language plpgsql as $$ begin
    if new.s = 'x' then raise exception 'no' using errcode = 'feature_not_supported'; end if;
    if new.s = 'y' then raise exception 'no' using errcode = 'datatype_mismatch'; end if;
    case new.s when 'a', 'b' then null; end case; return new; end $$;
    create trigger f before insert on t for each row execute function f()
  records: ['{"id":1,"s":"a"}', '{"id":2,"s":"x"}', '{"id":3,"s":"y"}', '{"id":4,"s":"z"}', '{"id":5,"s":"b"}']
  want: (1,'a'), (5,'b')
  dead: [1, 2, 3]

- name: an identity column that the route names takes the record's value
  setup: create table t(id int generated always as identity primary key, v text)
  route: ['key: [id]']
  records: ['{"id":41,"v":"a"}', '{"id":41,"v":"b"}']
  want: (41,'a')
