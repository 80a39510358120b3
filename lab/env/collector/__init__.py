"""The one owner of episode boundaries: it steps environments, yields only true steps, and saves and restores them."""

from lab.env.collector.batched import BatchedCollector
from lab.env.collector.collector import Collector
from lab.experience.episode import Step
