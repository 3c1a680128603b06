-- Messages that are committed with their batch and not yet known to be in Kafka.
create table if not exists oncesink.outbox (
    -- Random, since a replica that is promoted may hand out a position again.
    id               uuid    primary key,
    position         bigint  generated always as identity,
    consumer_group   text    not null,
    table_name       text    not null,
    topic            text    not null, -- the topic that was read
    kafka_partitions integer[] not null,
    kind             text    not null, -- 'outcomes' or 'dead_letter_topic': the setting that says where they go
    messages         bytea   not null, -- Kafka records, each after its 32-bit length, compressed with S2
    created_at       timestamptz not null default now()
);

alter table oncesink.outbox alter messages set storage external;
