create table orders (
    id        bigint primary key,
    revision  int    not null,
    status    text   not null,
    address   text,
    _oncesink bytea
);
