#include "comm/bootstrap/connector.h"

#include <algorithm>
#include <limits>

#include "comm/bootstrap/secret.h"
#include "comm/error.h"
#include "comm/wait.h"

namespace brazen::comm {
namespace {

constexpr int kRetryMilliseconds = 25;
/// Strangers must not use up the process's descriptors. A rank that is dropped dials again.
constexpr size_t kMostHandshakes = 128;

}  // namespace

Connector::Connector(const Config& config, std::vector<std::vector<std::string>> addresses)
    : self_{config.rank, static_cast<int>(addresses.size()), config.backend,
            key_from(config.secret.empty() && addresses.size() > 1 ? default_secret(config)
                                                                   : config.secret)},
      verbose_(config.verbose),
      addresses_(std::move(addresses)) {
  if (self_.size == 1) return;
  for (int rank = 0; rank < self_.size; ++rank) {
    for (const std::string& address : addresses_[rank]) check_address(address, rank);
  }
  const auto& own = addresses_[self_.rank];
  for (auto address = own.begin(); address != own.end(); ++address) {
    if (std::find(own.begin(), address, *address) != address) continue;
    try {
      listeners_.push_back(listen_on(*address));
    } catch (const Failure& failure) {
      throw Failure("Cannot listen on ", *address, " as rank ", self_.rank, ": ", failure.what(),
                    ".");
    }
    if (verbose_) std::fprintf(stderr, "[rank %d] Listening on %s\n", self_.rank, address->c_str());
  }
  thread_.start([this] { step(); });
}

const std::string& Connector::address_of(const ConnectionId& connection) const {
  return addresses_[connection.to][std::max<int64_t>(connection.rail, 0)];
}

Descriptor Connector::take(const ConnectionId& connection) {
  const std::lock_guard lock(mutex_);
  if (const auto found = connected_.find(connection); found != connected_.end()) {
    return std::move(found->second);
  }
  if (connection.from == self_.rank && dials_.try_emplace(connection).second) thread_.wake();
  return Descriptor();
}

std::string Connector::diagnosis(const ConnectionId& connection) {
  const std::lock_guard lock(mutex_);
  if (const auto dial = dials_.find(connection); dial != dials_.end()) {
    return cat(" at ", address_of(connection), " (", dial->second.diagnosis, ")");
  }
  const auto refusal = refusals_.find(connection.from);
  return refusal == refusals_.end() ? "" : cat(" (", refusal->second, ")");
}

void Connector::retry(const ConnectionId& connection, const std::string& diagnosis) {
  const std::lock_guard lock(mutex_);
  Dial& dial = dials_[connection];
  dial.next_attempt = now() + kRetryMilliseconds * 1e-3;
  // A peer that refused and has since given up is best explained by its refusal.
  if (dial.diagnosis.find(" differ") == std::string::npos) dial.diagnosis = diagnosis;
}

void Connector::start_due_dials() {
  std::vector<ConnectionId> due;
  {
    const std::lock_guard lock(mutex_);
    for (auto& [connection, dial] : dials_) {
      if (dial.next_attempt > now()) continue;
      dial.next_attempt = std::numeric_limits<double>::infinity();
      due.push_back(connection);
    }
  }
  for (const ConnectionId& connection : due) {
    try {
      handshakes_.emplace_back(self_, start_connecting(address_of(connection)), connection);
    } catch (const Failure& failure) {
      retry(connection, failure.what());
    }
  }
}

void Connector::accept_connection(const Descriptor& listener) {
  Descriptor socket = accept_from(listener);
  if (!socket) {
    // With no descriptor to spare the listener stays ready, and the thread would spin.
    if (!would_block()) back_off(1);
    return;
  }
  if (handshakes_.size() >= kMostHandshakes) {
    const auto oldest = std::ranges::find(handshakes_, false, &Handshake::is_dialing);
    if (oldest != handshakes_.end()) handshakes_.erase(oldest);
  }
  handshakes_.emplace_back(self_, std::move(socket));
}

bool Connector::advance(Handshake& handshake, bool ready) {
  const ConnectionId& connection = handshake.connection();
  try {
    if (!ready && handshake.is_stale()) throw Failure("it does not answer");
    // Only this thread adds entries, so it may look for one without the lock.
    const auto is_new = [&](const ConnectionId& claimed) { return !connected_.contains(claimed); };
    if (!ready || !handshake.advance(is_new)) return false;
    if (verbose_) {
      std::fprintf(stderr, "[rank %d] Connected with rank %d\n", self_.rank,
                   handshake.is_dialing() ? connection.to : connection.from);
    }
    const std::lock_guard lock(mutex_);
    dials_.erase(connection);
    connected_.emplace(connection, handshake.release());
  } catch (const Failure& failure) {
    if (handshake.is_dialing()) {
      retry(connection, failure.what());
      return true;
    }
    if (verbose_) {
      std::fprintf(stderr, "[rank %d] Turned a caller away: %s\n", self_.rank, failure.what());
    }
    const std::lock_guard lock(mutex_);
    if (connection != ConnectionId{} && connection.from >= 0 && connection.from < self_.size) {
      refusals_.emplace(connection.from, failure.what());
    }
  }
  return true;
}

void Connector::step() {
  start_due_dials();
  std::vector<pollfd> sockets;
  for (const Handshake& handshake : handshakes_) sockets.push_back(handshake.awaited());
  for (const Descriptor& listener : listeners_) sockets.push_back({listener.fd(), POLLIN});
  std::unique_lock lock(mutex_);
  const bool idle = dials_.empty() && handshakes_.empty();
  lock.unlock();
  thread_.poll(sockets, idle ? -1 : kRetryMilliseconds);

  auto polled = sockets.begin();
  for (auto handshake = handshakes_.begin(); handshake != handshakes_.end(); ++polled) {
    handshake = advance(*handshake, polled->revents != 0) ? handshakes_.erase(handshake)
                                                          : std::next(handshake);
  }
  for (const Descriptor& listener : listeners_) {
    if (polled++->revents) accept_connection(listener);
  }
}

}  // namespace brazen::comm
