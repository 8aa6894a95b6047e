"""Callbacks for training frameworks. Each module needs its framework, and offers a `StepwatchCallback`."""
