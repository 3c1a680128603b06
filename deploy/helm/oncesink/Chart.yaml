apiVersion: v2
name: oncesink
description: Loads Kafka topics into Postgres, one row per business key
type: application
version: 0.1.0
keywords: [kafka, postgres, deduplication]
