create table devices (
    id            bigint generated always as identity primary key,
    serial        text not null unique,
    owner         text not null,
    registered_at timestamptz not null default now()
);
