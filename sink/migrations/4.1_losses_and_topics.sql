-- A version is the oldest format that a build must know to use the schema.
-- Its revision counts the additions since, which older builds leave alone.
alter table oncesink.migrations add column if not exists revision integer not null default 0;

-- The offsets that the table had been given before its last reset. Retention takes nothing from it there.
alter table oncesink.checkpoints add column if not exists loaded_from bigint not null default 0,
    add column if not exists loaded_to bigint not null default 0;

-- Offsets that left Kafka before they reached a table.
create table if not exists oncesink.losses (
    consumer_group  text    not null,
    topic           text    not null,
    topic_id        uuid    not null,
    kafka_partition integer not null,
    table_name      text    not null,
    from_offset     bigint  not null,
    to_offset       bigint  not null, -- itself not lost
    cause           text    not null,
    found_at        timestamptz not null default now(),
    acknowledged_at timestamptz,
    primary key (consumer_group, topic, table_name, topic_id, kafka_partition, from_offset)
);

-- Topics that were first read with no id, and the id that a broker upgrade gave them.
create table if not exists oncesink.upgraded_topics (
    topic     text primary key,
    broker_id uuid not null
);
