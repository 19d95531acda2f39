"""Making a data dir of a corpus, in whatever layout its owner keeps it.

Read `entries` first: every layout is read as a list of `Entry`. `sources` chooses the reader, which is `folder`,
`toolkits`, `annotations/`, `shards/` or, for a table, `rows` and then `columns`. `importer` checks the entries and
decodes their audio, and `naming` gives them their ids and makes the data dir's tables.
"""
