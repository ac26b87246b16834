"""Compiles a program's loops into CUDA graphs, which XLA leaves them out of by default."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core

COMMANDS = "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONDITIONAL,WHILE,DYNAMIC_SLICE_FUSION"
COMPILER_OPTIONS = {
    "xla_gpu_enable_command_buffer": COMMANDS,
    "xla_gpu_command_buffer_unroll_loops": True,
    "xla_gpu_graph_min_graph_size": 1,
}


def call_with_cuda_graphs(function: Callable[..., Any], *arguments: Any) -> Any:
    """Returns `function(*arguments)`. Inside a `jit`, only the outer program's options apply."""
    trace_state = core.get_opaque_trace_state()
    with jax.core.eval_context():
        is_outermost = trace_state == core.get_opaque_trace_state()
    return (_compile(function) if is_outermost else function)(*arguments)


@functools.cache
def _compile(function: Callable[..., Any]) -> Callable[..., Any]:
    return jax.jit(function, compiler_options=COMPILER_OPTIONS)
