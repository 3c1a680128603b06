-- The tables of routes with keep: last. The id stays through a rename, and passes to a copy that takes the table's name.
create table if not exists oncesink.changed_tables (
    id         integer  primary key,
    table_name text     not null,
    table_oid  regclass not null,
    -- The position of the last truncate. Changes before it are stale.
    floor      bytea
);

-- What a deleted key leaves behind, so that no older change brings its row back.
create table if not exists oncesink.deleted_keys (
    table_id   integer not null,
    key        text collate "C" not null, -- an array literal of the key's parts, the same for equal keys
    position   bytea   not null,
    version    text,                      -- a JSON array of the version's values as text
    deleted_at timestamptz not null default now(),
    primary key (table_id, key)
);
