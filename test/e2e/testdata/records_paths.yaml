# Paths and headers. records.yaml gives the form.

- name: a nested path and a header match as a top-level field does
  setup: create table t(id int primary key, city text, repo text, kind text)
  route: ['columns: {city: value.address.City, repo: value.repository.fullname, kind: header.x-event-type}']
  records:
    - {value: '{"id":1,"address":{"city":"Oslo"},"repository":{"full_name":"a/b"}}', headers: {X-Event-Type: push}}
  want: (1,'Oslo','a/b','push')

- name: a path goes on through a string that holds JSON
  setup: create table t(id int primary key, total numeric)
  route: ['columns: {total: value.Message.total}']
  records: ['{"id":1,"Message":"{\"total\":19.90}"}']
  want: (1,19.90)

- name: an exact name wins in a path or a header, and two loose ones are ambiguous
  setup: create table t(id int primary key, city text, kind text)
  route: ['columns: {city: value.ship_to.city, kind: header.event-type}']
  records:
    - {value: '{"id":1,"shipTo":{"CITY":"no","city":"Oslo"}}', headers: {event-type: a, Event_Type: 'no'}}
    - '{"id":2,"shipTo":{"City":"a","CITY":"b"}}'
    - '{"id":3,"shipTo":{"city":"a"},"ShipTo":{"city":"b"}}'
    - {value: '{"id":4}', headers: {EventType: a, Event_Type: b}}
    - {value: '{"id":5}', headers: {EventType: c}, partition: 1}
  want: (1,'Oslo','a'), (5,null,'c')
  dead: [1, 2, 3]
  blames: [city, city, kind]

- name: a field that one path names exactly is not another's
  setup: create table t(id int primary key, a text, b text)
  route: ['columns: {a: value.user.id, b: value.user._id, id: key.Order_ID}']
  records: [{key: '{"orderId":1}', value: '{"user":{"_id":"x"}}'}]
  want: (1,null,'x')

- name: JSON in strings at any depth, beside the string itself
  setup: create table t(id int primary key, sku text, body text)
  route: ['columns: {sku: "value.body.items[1].sku"}']
  records:
    - '{"id":1,"body":"{\"items\":\" [{},{\\\"SKU\\\":\\\"b\\\"}]\"}"}'
    - '{"id":2,"body":"[INFO] hello"}'
    - '{"id":3,"body":"{\"items\":[{},{\"sk"}'
  want: |-
    (1,'b','{"items":" [{},{\"SKU\":\"b\"}]"}'), (2,null,'[INFO] hello')
  dead: [2]
  blames: [sku]
