-- The tables whose keys are in a ledger. Each key space has a ledger of its own,
-- oncesink.ledger_<hash>, with typed columns; it is created on first use.
create table if not exists oncesink.ledger_tables (
    key_space   text     not null,
    table_name  text     not null,
    key_columns text[]   not null,
    -- When either of these is no longer what its name says, the ledger is filled again.
    table_oid   regclass not null,
    ledger      regclass not null,
    filled_at   timestamptz not null default now(),
    primary key (key_space, table_name)
);
