-- When a running group next tries a letter. A foreign key's letter (23503) with no such time is due at once.
alter table oncesink.dead_letters add column if not exists retry_at timestamptz;

create index if not exists dead_letters_due on oncesink.dead_letters (table_name, topic, topic_id, (coalesce(retry_at, rejected_at)))
    where code = '23503' or retry_at is not null;

-- A digest of all that makes a table accept or refuse a row. When it changes, the table's letters are tried again.
create table if not exists oncesink.table_definitions (
    table_name      text primary key,
    digest          text not null,
    changed_at      timestamptz not null default now(),
    -- The letters up to this id have been made due for the change. Null once all have.
    scheduled_up_to bigint default 0
);
