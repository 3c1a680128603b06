-- What a route's topic or pattern matched when the group first ran it with start: latest.
create table if not exists oncesink.subscriptions (
    consumer_group text   not null,
    source         text   not null,
    topics         text[] not null,
    primary key (consumer_group, source)
);
