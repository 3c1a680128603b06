create table if not exists oncesink.migrations (
    version    integer primary key,
    applied_at timestamptz not null default now()
);

create table if not exists oncesink.checkpoints (
    consumer_group  text     not null,
    topic           text     not null,
    topic_id        uuid     not null, -- all zeros where the brokers give none
    kafka_partition integer  not null,
    table_name      text     not null,
    -- Tells a table from a new one of the same name. A regclass is dumped by
    -- name, so it still points at the table after a restore.
    table_oid       regclass not null,
    origin_id       text     not null,
    origin_offset   bigint   not null,
    next_offset     bigint   not null,
    leader_epoch    integer  not null,
    -- How far the table had come in this origin before it was set back, as it is
    -- when another table of the topic is behind. Those records have had their outcomes.
    answered_offset bigint   not null default 0,
    answered_epoch  integer  not null default -1,
    updated_at      timestamptz not null default now(),
    primary key (consumer_group, topic, table_name, topic_id, kafka_partition)
) with (fillfactor = 50);

create table if not exists oncesink.dead_letters (
    id                 bigint generated always as identity primary key,
    route              text    not null,
    table_name         text    not null,
    topic              text    not null,
    topic_id           uuid    not null,
    kafka_partition    integer not null,
    kafka_offset       bigint  not null,
    leader_epoch       integer not null, -- after a log truncation, offsets are used again
    kafka_timestamp_ms bigint  not null,
    key                bytea,
    value              bytea,
    headers            bytea[] not null, -- {{name, value}, ...}
    code               text    not null, -- a SQLSTATE, or 'decode'
    column_name        text    not null, -- empty where no column is to blame
    reason             text    not null,
    rejected_at        timestamptz not null default now(),
    unique (table_name, topic, topic_id, kafka_partition, kafka_offset, leader_epoch)
);
