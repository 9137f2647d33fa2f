"""Compilation, SIMD, threads, memory limits, random streams and messages."""
