#include "comm/bootstrap/handshake.h"

#include <sys/random.h>
#include <sys/socket.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "comm/error.h"
#include "comm/wait.h"

namespace brazen::comm {
namespace {

/// The digit changes with anything that ranks send each other.
constexpr char kMagic[12] = "brazencomm2";
constexpr double kConnectSeconds = 3;
constexpr double kAcceptedSeconds = 10;

/// Text from a stranger may end up on a terminal.
template <size_t kSize>
std::string printable(const char (&field)[kSize]) {
  std::string text(field, strnlen(field, kSize));
  std::ranges::replace_if(text, [](char c) { return c < ' ' || c > '~'; }, '?');
  return text;
}

}  // namespace

uint64_t keyed_hash(const Key& key, const void* data, size_t bytes) {
  uint64_t v[4] = {key[0] ^ 0x736f6d6570736575, key[1] ^ 0x646f72616e646f6d,
                   key[0] ^ 0x6c7967656e657261, key[1] ^ 0x7465646279746573};
  const auto mix = [&](int sum, int other, int rotation) {
    v[sum] += v[other];
    v[other] = std::rotl(v[other], rotation) ^ v[sum];
  };
  const auto rounds = [&](int count) {
    while (count-- > 0) {
      mix(0, 1, 13);
      v[0] = std::rotl(v[0], 32);
      mix(2, 3, 16);
      mix(0, 3, 21);
      mix(2, 1, 17);
      v[2] = std::rotl(v[2], 32);
    }
  };
  for (size_t at = 0; at <= bytes; at += 8) {
    uint64_t word = bytes - at < 8 ? uint64_t{bytes} << 56 : 0;
    std::memcpy(&word, static_cast<const char*>(data) + at, std::min<size_t>(8, bytes - at));
    v[3] ^= word;
    rounds(2);
    v[0] ^= word;
  }
  v[2] ^= 0xff;
  rounds(4);
  return v[0] ^ v[1] ^ v[2] ^ v[3];
}

Key random_key() {
  Key key;
  if (getrandom(&key, sizeof key, 0) != sizeof key) throw Failure(std::strerror(errno));
  return key;
}

Key key_from(const std::string& secret) {
  return {keyed_hash({0, 0}, secret.data(), secret.size()),
          keyed_hash({0, 1}, secret.data(), secret.size())};
}

Handshake::Handshake(const Identity& self, Descriptor socket)
    : self_(&self),
      socket_(std::move(socket)),
      dialing_(false),
      step_(Step::hello),
      started_(now()) {}

Handshake::Handshake(const Identity& self, Descriptor socket, const ConnectionId& connection)
    : Handshake(self, std::move(socket)) {
  dialing_ = true;
  step_ = Step::connecting;
  terms_ = {.connection = connection, .size = self.size, .dialer_nonce = random_key()};
  self.backend.copy(terms_.backend, sizeof terms_.backend);
}

pollfd Handshake::awaited() const {
  return {socket_.fd(), static_cast<short>(is_connecting() ? POLLOUT : POLLIN)};
}

bool Handshake::is_stale() const {
  const double age = now() - started_;
  return dialing_ ? is_connecting() && age > kConnectSeconds : age > kAcceptedSeconds;
}

uint64_t Handshake::proof(Step step) const {
  static_assert(std::has_unique_object_representations_v<Terms>);
  std::string text(reinterpret_cast<const char*>(&terms_), sizeof terms_);
  text += static_cast<char>(step);
  return keyed_hash(self_->key, text.data(), text.size());
}

void Handshake::send(Step step, const std::string& reason) const {
  Message message{.step = step, .terms = terms_};
  std::memcpy(message.magic, kMagic, sizeof kMagic);
  if (step == Step::proof || step == Step::welcome) message.proof = proof(step);
  reason.copy(message.reason, sizeof message.reason);
  // A new connection has room for these few bytes, so only a broken one takes fewer.
  if (::send(socket_.fd(), &message, sizeof message, MSG_NOSIGNAL) != sizeof message) {
    throw Failure("it hung up");
  }
}

bool Handshake::receive() {
  const ssize_t count = recv(socket_.fd(), reinterpret_cast<char*>(&incoming_) + received_,
                             sizeof incoming_ - received_, 0);
  if (count < 0 && would_block()) return false;
  if (count <= 0) throw Failure("it hung up");
  received_ += count;
  if (std::memcmp(incoming_.magic, kMagic, std::min(received_, sizeof kMagic)) != 0) {
    throw Failure("it is not a rank of this version of Brazen");
  }
  if (received_ < sizeof incoming_) return false;
  received_ = 0;
  if (incoming_.step == Step::refusal) throw Failure(printable(incoming_.reason));
  if (incoming_.step != step_) throw Failure("it broke the order of the handshake");
  return true;
}

void Handshake::refuse(const std::string& reason) const {
  send(Step::refusal, reason);
  throw Failure(reason);
}

void Handshake::check_hello() const {
  if (const std::string backend = printable(terms_.backend); backend != self_->backend) {
    refuse(cat("the back ends differ: ", backend, " and ", self_->backend));
  }
  if (terms_.size != self_->size) {
    refuse(cat("the sizes of the jobs differ: ", terms_.size, " and ", self_->size));
  }
  if (connection().to != self_->rank) {
    refuse(cat("rank ", self_->rank, " listens where rank ", connection().to, " was expected"));
  }
  if (connection().from < 0 || connection().from >= self_->size ||
      connection().from == self_->rank) {
    refuse(cat("rank ", connection().from, " cannot be a peer of rank ", self_->rank));
  }
}

bool Handshake::advance(const std::function<bool(const ConnectionId&)>& is_new) {
  if (is_connecting()) {
    if (const int error = pending_error(socket_)) throw Failure(std::strerror(error));
    send(Step::hello);
    step_ = Step::challenge;
    return false;
  }
  if (!receive()) return false;
  if (step_ == Step::hello) {
    terms_ = incoming_.terms;
    check_hello();
    terms_.listener_nonce = random_key();
    send(Step::challenge);
    step_ = Step::proof;
    return false;
  }
  if (step_ == Step::challenge) {
    terms_.listener_nonce = incoming_.terms.listener_nonce;
    send(Step::proof);
    step_ = Step::welcome;
    return false;
  }
  if (incoming_.proof != proof(step_)) refuse(kSecretsDiffer);
  if (dialing_) return true;
  if (!is_new(connection())) refuse(cat("another process has joined as rank ", connection().from));
  send(Step::welcome);
  return true;
}

}  // namespace brazen::comm
