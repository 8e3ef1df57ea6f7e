"""What src/comm declares of UCX, Open MPI, NCCL and the CUDA driver, against their own headers."""

import re

from support.headers import ROOT, passed_alike, real_header, same_fields, untrue

USING = "using namespace brazen::comm;"


def symbols(header, struct):
    """The library's name for each member of one of our tables."""
    text = (ROOT / "src" / header).read_text()
    body = re.search(rf"^struct {struct} {{(.*?)^}};", text, re.DOTALL | re.MULTILINE)[1]
    pairs = re.findall(r'(?:\(\*(\w+)\)\([^;=]*\)|(\w+))\s*=\s*library\["(\w+)"\]', body)
    assert len(pairs) == body.count("library[") > 10
    return {pointer or plain: symbol for pointer, plain, symbol in pairs}


def check(header, theirs, struct, functions, facts, folder):
    facts += [passed_alike(f"{struct}::{own}", f"&{name}") for own, name in functions.items()]
    # A macro would mean that the header has moved on to a later version of the function.
    prelude = USING + "".join(f"\n#undef {name}" for name in functions.values())
    assert untrue([header, real_header(theirs)], facts, folder, prelude) == []


def equal(namespace, **constants):
    return [f"long({namespace}::{own}) == long({name})" for own, name in constants.items()]


def test_ucx(tmp_path):
    header = "comm/transport/ucx_api.h"
    facts = [
        *equal("ucx", kOk="UCS_OK", kInProgress="UCS_INPROGRESS", kLastError="UCS_ERR_LAST"),
        *same_fields(
            "ucx::ContextParams",
            "ucp_params_t",
            mask="field_mask",
            features="features",
            shared_by_threads="mt_workers_shared",
        ),
        "ucx::ContextParams().mask == (UCP_PARAM_FIELD_FEATURES|UCP_PARAM_FIELD_MT_WORKERS_SHARED)",
        "ucx::ContextParams().features == (UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP)",
        *same_fields(
            "ucx::WorkerParams", "ucp_worker_params_t", mask="field_mask", thread_mode="thread_mode"
        ),
        "ucx::WorkerParams().mask == UCP_WORKER_PARAM_FIELD_THREAD_MODE",
        "ucx::WorkerParams().thread_mode == UCS_THREAD_MODE_SERIALIZED",
        *same_fields(
            "ucx::EndpointParams",
            "ucp_ep_params_t",
            mask="field_mask",
            address="address",
            error_mode="err_mode",
            on_error="err_handler.cb",
            argument="err_handler.arg",
        ),
        "ucx::EndpointParams().mask == (UCP_EP_PARAM_FIELD_REMOTE_ADDRESS"
        " | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER)",
        "ucx::EndpointParams().error_mode == UCP_ERR_HANDLING_MODE_PEER",
        *same_fields(
            "ucx::RequestParams", "ucp_request_param_t", mask="op_attr_mask", flags="flags"
        ),
        *equal(
            "ucx::RequestParams",
            kFlags="UCP_OP_ATTR_FIELD_FLAGS",
            kAlwaysRequest="UCP_OP_ATTR_FLAG_NO_IMM_CMPL",
            kForceClose="UCP_EP_CLOSE_FLAG_FORCE",
        ),
        *(
            f"ucx::is_error((void*){value}L) == UCS_PTR_IS_ERR({value}L)"
            for value in (-101, -100, -1, 0, 4096)
        ),
    ]
    check(header, "ucp/api/ucp.h", "ucx::Api", symbols(header, "Api"), facts, tmp_path)


def test_open_mpi(tmp_path):
    header = "comm/mpi/api.h"
    handles = {
        "world": "MPI_COMM_WORLD",
        "errors_return": "MPI_ERRORS_RETURN",
        "sum": "MPI_SUM",
        "byte": "MPI_BYTE",
        **{f"uint{bits}": f"MPI_UINT{bits}_T" for bits in (8, 16, 32, 64)},
        "float32": "MPI_FLOAT",
        "float64": "MPI_DOUBLE",
    }
    functions, text = symbols(header, "Api"), real_header("mpi.h").read_text()
    for own, macro in handles.items():
        assert re.search(rf"#define {macro} .*, {functions.pop(own)}\)", text), macro
    facts = equal(
        "mpi",
        kThreadMultiple="MPI_THREAD_MULTIPLE",
        kMaxErrorString="MPI_MAX_ERROR_STRING",
        kInPlace="MPI_IN_PLACE",
    )
    facts += ["MPI_SUCCESS == 0", "MPI_STATUS_IGNORE == nullptr"]
    check(header, "mpi.h", "mpi::Api", functions, facts, tmp_path)


def test_nccl(tmp_path):
    header = "comm/nccl/api.h"
    enums = "".join(
        re.findall(r"enum \w+ : int {(.*?)}", (ROOT / "src" / header).read_text(), re.S)
    )
    facts = equal("nccl", **{f"k{name}": f"nccl{name}" for name in re.findall(r"k(\w+)", enums)})
    assert len(facts) > 10
    facts += ["ncclSuccess == 0"]
    check(header, "nccl.h", "nccl::Api", symbols(header, "Api"), facts, tmp_path)


def test_the_cuda_driver(tmp_path):
    header = "comm/nccl/api.h"
    facts = equal(
        "nccl",
        kNotReady="CUDA_ERROR_NOT_READY",
        kMemoryTypeAttribute="CU_POINTER_ATTRIBUTE_MEMORY_TYPE",
        kHostMemory="CU_MEMORYTYPE_HOST",
        kEventWithoutTiming="CU_EVENT_DISABLE_TIMING",
    )
    facts += ["CUDA_SUCCESS == 0"]
    check(header, "cuda.h", "nccl::Driver", symbols(header, "Driver"), facts, tmp_path)


def test_a_wrong_declaration_is_found(tmp_path):
    prelude = """
        int theirs(void*, long, int*);
        int (*right)(void*, long, unsigned*), (*narrow)(void*, int, int*), (*few)(void*, long);
        int (*swapped)(long, void*, int*), (*overrun)(void*, long, char*);
        void (*silent)(void*, long, int*);
    """
    names = ["right", "narrow", "few", "swapped", "overrun", "silent"]
    facts = [passed_alike(name, "&theirs") for name in names]
    assert untrue([], facts, tmp_path, prelude) == facts[1:]
