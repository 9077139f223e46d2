"""Write an input's rows again, with further columns, as CSV, Excel, Parquet or JSON Lines.

A table's columns and their types are known only after its last row. So the rows wait on disk in a
`spool`, and then `output` hands that to the writer of the format that the file's name asks for.
"""
