"""Limits that the server enforces and the client stays within. docs/limits.md explains them."""

RUN_ID_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}"
MAX_BODY_BYTES = 32 * 1024 * 1024  # of a batch, after decompression
MAX_FRAMES = 50_000  # sets of metric names in a batch
MAX_NAMES_PER_BATCH = 500_000  # over all of its frames
MAX_NESTING = 32
MAX_NAME_LENGTH = 512  # metric, run and project names, tags, writer ids and launch keys
MAX_TEXT_LENGTH = 20_000  # notes, annotations and error text
MAX_TAGS = 100
MAX_METRICS_PER_RUN = 50_000
MAX_CONFIG_BYTES = 1024 * 1024
MAX_POINTS_PER_QUERY = 1_000_000
MAX_RANK = 1_000_000
MAX_TIME = 2.0**37  # Unix seconds; far enough out that only milliseconds sent by mistake pass it

MAX_MEDIA_BODY_BYTES = 2 * 1024 * 1024
MAX_MEDIA_NAMES = 5000  # a run's tables, histograms and console streams
MAX_SAMPLE_BYTES = 256 * 1024  # one row, as msgpack
MAX_SAMPLE_COLUMNS = 256
MAX_SAMPLE_NESTING = 8
MAX_BINS = 512
MAX_LINE_LENGTH = 10_000
MAX_RECOVERIES = 100  # of one job
MAX_GRACE_SECONDS = 3600.0
