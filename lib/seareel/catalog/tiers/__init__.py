"""Storage tiers: directories, HDFS or S3 prefixes that hold the `video` payloads of segments."""
