"""Files, folders and standard input as sources of records.

`source` lists the files, and `resuming` skips what a model has already read. For each file,
`reader` asks `detection` for the format and calls that format's parser, which yields the
`RawRecord` of `raw_records`.
"""
