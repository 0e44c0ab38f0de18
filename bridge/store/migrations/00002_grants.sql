-- +goose Up
-- What clients have approved for the rest of a session whose tenant has permission rules.
CREATE TABLE grants (
    session  INTEGER PRIMARY KEY REFERENCES sessions ON DELETE CASCADE,
    approved BLOB -- StringList
) STRICT;
