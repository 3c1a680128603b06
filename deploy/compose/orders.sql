CREATE TABLE orders (
    order_id   text PRIMARY KEY,
    customer   text NOT NULL,
    amount     numeric(12, 2) NOT NULL,
    items      jsonb,
    created_at timestamptz NOT NULL
);
