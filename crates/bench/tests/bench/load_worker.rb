require "sidekiq"
require "sidekiq/api"

# The class that the benchmark's jobs name. It notes each job that it performs.
class LoadWorker
  include Sidekiq::Worker

  def perform(filler, index, object, _time_ns)
    Sidekiq.redis { |redis| redis.rpush("performed", "#{index} #{filler} #{object["mike"]}") }
  end
end
