// The ring and jaccl back ends: a topology's algorithms over a transport.

#include <cstring>

#include "comm/algorithms.h"
#include "comm/error.h"
#include "comm/roster.h"

namespace brazen::comm {
namespace {

/// While all ranks' buffers together are no larger, each rank fetches them whole, which takes
/// half the steps of reducing shares and gathering them.
constexpr size_t kSmallBytes = 128 << 10;

/// Dropping a group must not wait long for a peer, which may be waiting in another group.
constexpr double kPartingSeconds = 0.1;

class Direct final : public Backend {
 public:
  Direct(std::unique_ptr<Roster> roster, std::unique_ptr<Transport> transport)
      : Backend(roster->job().config.backend, roster->rank(), roster->size()),
        roster_(std::move(roster)),
        transport_(std::move(transport)),
        topology_(name == "jaccl" ? kMesh : kRing),
        exchange_(*roster_, *transport_) {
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
  ~Direct() override {
    if (transport_->linger(kPartingSeconds)) return;
    roster_->leave();
    at_clean_exit([links = std::pair(roster_, transport_)] {
      links.second->linger(links.first->job().config.timeout);
    });
  }

  void run(const Call& call, const Buffers& buffers) override {
    if (size == 1) {
      run_alone(call, buffers);
      return;
    }
    roster_->begin(call);
    exchange_.begin(call);
    start(call, buffers.in, buffers.out);
    exchange_.wait_for_all();
    if (call.kind == Kind::send) transport_->expect_receipt(call.peer);
    if (call.kind == Kind::recv) transport_->give_receipt(call.peer);
    roster_->complete();
  }

  std::shared_ptr<Backend> subgroup(const std::vector<int>& ranks) override {
    auto roster = roster_->subgroup(ranks);
    auto transport = transport_->sibling(*roster);
    return make_backend<Direct>(std::move(roster), std::move(transport));
  }

  void abandon(const std::string& reason) override {
    roster_->end(reason);
    transport_->abandon();
  }

  void linger() override { transport_->linger(roster_->job().config.timeout); }

  int job_rank() const override { return roster_->job_rank(rank); }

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
      topology_.move_shares(exchange_,
                            {bytes, bytes / size, reducer(call.kind, call.dtype), in, out});
    } else {
      all_reduce(call, in, out);
    }
  }

  void barrier() {
    static constexpr Byte kToken = 0;
    topology_.swap_blocks(exchange_, &kToken, exchange_.scratch(size), 1);
  }

  void all_gather(const Byte* in, Byte* out, size_t bytes) {
    Byte* own = out + rank * bytes;
    if (own != in) std::memmove(own, in, bytes);
    if (bytes <= kPieceBytes) {
      topology_.swap_blocks(exchange_, own, out, bytes);
    } else {
      topology_.move_shares(exchange_, {bytes * size, bytes, nullptr, nullptr, own, out});
    }
  }

  void all_reduce(const Call& call, const Byte* in, Byte* out) {
    const Reducer reduce = reducer(call.kind, call.dtype);
    const size_t bytes = call.bytes;
    if (bytes * size <= kSmallBytes) {
      Byte* blocks = exchange_.scratch(bytes * size);
      topology_.swap_blocks(exchange_, in, blocks, bytes);
      fold(exchange_, reduce, in, blocks, bytes, out);
      return;
    }
    const size_t item = size_of(call.dtype);
    const size_t share = (bytes / item + size - 1) / size * item;
    topology_.move_shares(exchange_,
                          {bytes, share, reduce, in, out + std::min(bytes, rank * share), out});
  }

  const std::shared_ptr<Roster> roster_;
  const std::shared_ptr<Transport> transport_;
  const Topology& topology_;
  Exchange exchange_;
};

std::shared_ptr<Backend> join(const Config& config,
                              std::unique_ptr<Transport> (*connect)(Roster&)) {
  auto roster = Roster::of_job(config);
  auto transport = connect(*roster);
  return make_backend<Direct>(std::move(roster), std::move(transport));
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
