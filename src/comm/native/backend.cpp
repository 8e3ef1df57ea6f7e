// The ring and jaccl back ends: a topology's algorithms over a transport.

#include <cstring>

#include "comm/control/membership.h"
#include "comm/error.h"
#include "comm/native/algorithms.h"

namespace brazen::comm {
namespace {

/// While all ranks' buffers together are no larger, each rank fetches them whole, which takes
/// half the steps of reducing shards and gathering them.
constexpr size_t kSmallBytes = 128 << 10;

/// Dropping a group must not wait long for a peer, which may be waiting in another group.
constexpr double kLingerSeconds = 0.1;

class Native final : public Backend {
 public:
  Native(std::unique_ptr<Membership> membership, std::unique_ptr<Transport> transport)
      : Backend(membership->job().config.backend, membership->rank(), membership->size()),
        membership_(std::move(membership)),
        transport_(std::move(transport)),
        topology_(name == "jaccl" ? kMesh : kRing),
        exchange_(*membership_, *transport_) {
    try {
      run({}, {});  // It makes the connections, so that a bad route shows at start-up.
      transport_->started();
    } catch (const Failure& failure) {
      abandon(failure.what());
      throw;
    } catch (...) {
      transport_->abandon();
      throw;
    }
  }

  /// The connections stay until the exit if the last sends have yet to be received.
  ~Native() override {
    if (transport_->linger(kLingerSeconds)) return;
    membership_->leave();
    at_clean_exit([links = std::pair(membership_, transport_)] {
      links.second->linger(links.first->job().config.timeout);
    });
  }

  void run(const Call& call, const Buffers& buffers) override {
    if (size == 1) {
      run_singleton(call, buffers);
      return;
    }
    membership_->begin(call);
    exchange_.begin(call);
    start(call, buffers.in, buffers.out);
    exchange_.wait_for_all();
    if (call.kind == Kind::send) transport_->expect_ack(call.peer);
    if (call.kind == Kind::recv) transport_->send_ack(call.peer);
    membership_->complete();
  }

  std::shared_ptr<Backend> subgroup(const std::vector<int>& ranks) override {
    auto membership = membership_->subgroup(ranks);
    auto transport = transport_->sibling(*membership);
    return make_backend<Native>(std::move(membership), std::move(transport));
  }

  void abandon(const std::string& reason) override {
    membership_->end(reason);
    transport_->abandon();
  }

  void linger() override { transport_->linger(membership_->job().config.timeout); }

  int job_rank() const override { return membership_->job_rank(rank); }

 private:
  void start(const Call& call, const Byte* in, Byte* out) {
    const size_t bytes = call.bytes;
    if (call.kind == Kind::send) {
      exchange_.send(call.peer, in, bytes);
    } else if (call.kind == Kind::recv) {
      exchange_.recv(call.peer, out, bytes);
    } else if (bytes == 0) {
      barrier();
    } else if (call.kind == Kind::broadcast) {
      barrier();  // Otherwise the root would not learn that a rank disagrees.
      topology_.broadcast(exchange_, out, bytes, call.peer);
    } else if (call.kind == Kind::all_gather || call.kind == Kind::split) {
      all_gather(in, out, bytes);
    } else if (call.kind == Kind::sum_scatter) {
      topology_.exchange_shards(exchange_,
                                {bytes, bytes / size, reducer(call.kind, call.dtype), in, out});
    } else {
      all_reduce(call, in, out);
    }
  }

  void barrier() {
    static constexpr Byte kToken = 0;
    topology_.exchange_blocks(exchange_, &kToken, exchange_.scratch(size), 1);
  }

  void all_gather(const Byte* in, Byte* out, size_t bytes) {
    Byte* own = out + rank * bytes;
    if (own != in) std::memmove(own, in, bytes);
    if (bytes <= kChunkBytes) {
      topology_.exchange_blocks(exchange_, own, out, bytes);
    } else {
      topology_.exchange_shards(exchange_, {bytes * size, bytes, nullptr, nullptr, own, out});
    }
  }

  void all_reduce(const Call& call, const Byte* in, Byte* out) {
    const Reducer reduce = reducer(call.kind, call.dtype);
    const size_t bytes = call.bytes;
    if (bytes * size <= kSmallBytes) {
      Byte* blocks = exchange_.scratch(bytes * size);
      topology_.exchange_blocks(exchange_, in, blocks, bytes);
      fold(exchange_, reduce, in, blocks, bytes, out);
      return;
    }
    const size_t item = size_of(call.dtype);
    const size_t shard = (bytes / item + size - 1) / size * item;
    topology_.exchange_shards(exchange_,
                              {bytes, shard, reduce, in, out + std::min(bytes, rank * shard), out});
  }

  const std::shared_ptr<Membership> membership_;
  const std::shared_ptr<Transport> transport_;
  const Topology& topology_;
  Exchange exchange_;
};

std::shared_ptr<Backend> join(const Config& config,
                              std::unique_ptr<Transport> (*connect)(Membership&)) {
  auto membership = Membership::of_job(config);
  auto transport = connect(*membership);
  return make_backend<Native>(std::move(membership), std::move(transport));
}

}  // namespace

std::shared_ptr<Backend> join_ring(const Config& config) {
  for (size_t rank = 0; rank < config.addresses.size(); ++rank) {
    if (config.addresses[rank].empty() && config.addresses.size() > 1) {
      fail("init", "The ring lists no address for rank ", rank, ".");
    }
  }
  return join(config, tcp_transport);
}

std::shared_ptr<Backend> join_jaccl(const Config& config) { return join(config, ucx_transport); }

}  // namespace brazen::comm
