-- The key that each table had when a route with no `key` first loaded it.
create table if not exists oncesink.table_keys (
    table_name    text     primary key,
    table_oid     regclass not null,
    key_columns   text[]   not null,
    index_parts   text[]   not null, -- empty unless the key's index has an expression
    remembered_at timestamptz not null default now()
);

-- The partitions and children whose keys the ledger has been given.
alter table oncesink.ledger_tables add column if not exists attached text[];

-- Logical replication and other copies of rows leave sequences behind. The function
-- runs as its owner, so that the role that stores dead letters needs no right to the sequence.
create or replace function oncesink.catch_up_dead_letter_ids() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    ids regclass := pg_get_serial_sequence('oncesink.dead_letters', 'id');
    highest bigint := (select max(id) from oncesink.dead_letters);
begin
    if highest > coalesce(pg_sequence_last_value(ids), 0) then
        -- Writers take turns and look again, or one could set the sequence back.
        perform pg_advisory_xact_lock(hashtextextended('oncesink dead letter ids', 0));
        perform setval(ids, highest) where highest > coalesce(pg_sequence_last_value(ids), 0);
    end if;
    return null;
end $$;

create or replace trigger catch_up_ids before insert on oncesink.dead_letters
for each statement execute function oncesink.catch_up_dead_letter_ids();
