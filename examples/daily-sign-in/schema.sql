create table sign_ins (
    user_id   bigint not null,
    activity  text   not null,
    day       date   not null,
    signed_at timestamptz not null
) partition by range (signed_at);

create table sign_ins_2026 partition of sign_ins for values from ('2026-01-01') to ('2027-01-01');
create table sign_ins_other partition of sign_ins default;

-- No unique index can leave signed_at out. This one only finds the first sign-in.
create index on sign_ins (user_id, activity, day);
